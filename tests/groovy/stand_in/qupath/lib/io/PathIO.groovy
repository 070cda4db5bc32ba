package qupath.lib.io

import com.google.gson.GsonBuilder
import org.locationtech.jts.geom.*

class PathIO {
    enum GeoJsonExportOptions { FEATURE_COLLECTION }

    static void exportObjectsAsGeoJSON(File file, Collection objects, GeoJsonExportOptions layout) {
        def features = objects.collect { [
            type: 'Feature', id: it.getID().toString(), geometry: toJson(it.getROI()), nucleusGeometry: toJson(it.nucleusROI),
            properties: [objectType: it.type, name: it.name, classification: it.pathClass, measurements: it.getMeasurements()],
        ] }
        def gson = new GsonBuilder().serializeSpecialFloatingPointValues().create()
        file.setText(gson.toJson(type: 'FeatureCollection', features: features), 'UTF-8')
    }

    private static Map toJson(roi) {
        return roi?.with { [type: geometry.getGeometryType(), coordinates: nested(geometry), plane: [c: -1, z: z, t: t]] }
    }

    private static List nested(Geometry shape) {
        if (shape instanceof GeometryCollection)
            return (0..<shape.getNumGeometries()).collect { nested(shape.getGeometryN(it)) }
        if (shape instanceof Polygon)
            return [shape.getExteriorRing(), *(0..<shape.getNumInteriorRing()).collect(shape.&getInteriorRingN)].collect { nested(it) }
        def points = shape.getCoordinates().collect { [it.getX(), it.getY()] }
        return shape instanceof Point ? points[0] : points
    }
}
