package qupath.lib.roi

import org.locationtech.jts.geom.*
import qupath.lib.roi.interfaces.ROI

class ROIs {
    static ROI createPointsROI(double x, double y, plane) {
        return new ROI(geometry: new GeometryFactory().createPoint(new Coordinate(x, y))).updatePlane(plane)
    }
}
