package qupath.lib.roi

import org.locationtech.jts.geom.Geometry
import org.locationtech.jts.geom.util.AffineTransformation

class ROI {
    Geometry geometry
    int z, t

    boolean isArea() { geometry.getDimension() == 2 }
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
