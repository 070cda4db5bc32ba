package qupath.lib.roi.interfaces

import org.locationtech.jts.geom.Coordinate
import org.locationtech.jts.geom.Geometry
import org.locationtech.jts.geom.util.AffineTransformation

class ROI implements Serializable {
    Geometry geometry
    int z, t

    boolean isArea() { geometry.getDimension() == 2 }
    boolean isPoint() { geometry.getDimension() == 0 }
    boolean contains(double x, double y) { geometry.contains(geometry.getFactory().createPoint(new Coordinate(x, y))) }
    double getArea() { geometry.getArea() }
    List<Coordinate> getAllPoints() { geometry.getCoordinates().toList() }
    ROI updatePlane(plane) { new ROI(geometry: geometry, z: plane.z, t: plane.t) }
    boolean isEmpty() { geometry.isEmpty() }
    double getCentroidX() { isEmpty() ? Double.NaN : geometry.getCentroid().getX() }
    double getCentroidY() { isEmpty() ? Double.NaN : geometry.getCentroid().getY() }
    double getBoundsX() { geometry.getEnvelopeInternal().getMinX() }
    double getBoundsY() { geometry.getEnvelopeInternal().getMinY() }
    double getBoundsWidth() { geometry.getEnvelopeInternal().getWidth() }
    double getBoundsHeight() { geometry.getEnvelopeInternal().getHeight() }

    ROI translate(double dx, double dy) {
        return new ROI(geometry: AffineTransformation.translationInstance(dx, dy).transform(geometry), z: z, t: t)
    }
}
