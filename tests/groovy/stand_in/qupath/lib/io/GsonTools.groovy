package qupath.lib.io

import com.google.gson.*
import groovy.transform.CompileStatic
import org.locationtech.jts.geom.*
import org.locationtech.jts.geom.impl.PackedCoordinateSequenceFactory
import org.locationtech.jts.precision.GeometryPrecisionReducer
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.objects.PathObject
import qupath.lib.roi.interfaces.ROI

/** Refuses the polygons that QuPath 0.6 and later refuse: those that, as float32, cannot be snapped to 0.01 px. */
@CompileStatic
class GsonTools {
    private static final GeometryFactory FLOAT32 =
        new GeometryFactory(new PrecisionModel(), 0, PackedCoordinateSequenceFactory.FLOAT_FACTORY)

    static final Gson instance = new GsonBuilder()
        .registerTypeAdapter(PathObject, { JsonElement json, type, context -> toObject(json.getAsJsonObject()) } as JsonDeserializer)
        .registerTypeAdapter(ImageServerBuilder.ServerBuilder, { builder, type, context -> new Gson().toJsonTree(builder) } as JsonSerializer)
        .create()

    static PathObject toObject(JsonObject feature) {
        def properties = feature.getAsJsonObject('properties') ?: new JsonObject()
        def object = new PathObject(type: properties.get('objectType')?.getAsString(), name: properties.get('name')?.getAsString())
        object.setROI(toROI(feature.getAsJsonObject('geometry')))
        object.setNucleusROI(toROI(feature.getAsJsonObject('nucleusGeometry')))
        if (feature.get('id')?.getAsString()?.length() == 36)
            object.setID(UUID.fromString(feature.get('id').getAsString()))
        if (properties.has('measurements'))
            object.measurementList.putAll((Map) properties.getAsJsonObject('measurements').entrySet().collectEntries { [it.key, it.value.getAsFloat()] })
        def named = properties.getAsJsonObject('classification')
        object.pathClass = named?.get('name')?.getAsString() ?: named?.getAsJsonArray('names')?.collect { it.getAsString() }?.join(': ')
        object.missing = properties.has('isMissing')
        if (properties.has('childObjects'))
            object.addChildObjects(properties.getAsJsonArray('childObjects').collect { toObject(it.getAsJsonObject()) })
        return object
    }

    private static ROI toROI(JsonObject json) {
        if (json == null || !json.has('type'))
            return null
        def parts = json.getAsJsonArray('coordinates')
        Geometry geometry = switch (json.get('type').getAsString()) {
            case 'Point' -> FLOAT32.createPoint(toPoints(new JsonArray().tap { add(parts) })[0])
            case 'MultiPoint' -> FLOAT32.createMultiPointFromCoords(toPoints(parts))
            case 'LineString' -> FLOAT32.createLineString(toPoints(parts))
            case 'Polygon' -> toPolygon(parts)
            case 'MultiPolygon' -> FLOAT32.createMultiPolygon(parts.collect { toPolygon(it) } as Polygon[])
            default -> throw new IllegalArgumentException('the stand-in lacks this kind of geometry')
        }
        def roi = new ROI(geometry: GeometryPrecisionReducer.reduce(geometry, new PrecisionModel(100)))
        if (json.has('plane'))
            roi.z = json.getAsJsonObject('plane').get('z').getAsInt()
        return roi
    }

    private static Polygon toPolygon(JsonElement json) {
        def rings = json.getAsJsonArray().collect { FLOAT32.createLinearRing(toPoints(it)) }
        return rings ? FLOAT32.createPolygon(rings.head(), rings.tail() as LinearRing[]) : FLOAT32.createPolygon()
    }

    private static Coordinate[] toPoints(JsonElement json) {
        return json.getAsJsonArray().collect {
            new Coordinate(it.getAsJsonArray().get(0).getAsDouble(), it.getAsJsonArray().get(1).getAsDouble())
        } as Coordinate[]
    }
}
