package qupath.lib.objects

class PathObjects {
    static PathObject createCellObject(roi, nucleus, pathClass, measurements) {
        return create('cell', roi, pathClass, measurements).tap { nucleusROI = nucleus }
    }

    static PathObject createDetectionObject(roi, pathClass, measurements = new PathObject.Measurements()) {
        return create('detection', roi, pathClass, measurements)
    }

    static PathObject createAnnotationObject(roi, pathClass, measurements) {
        return create('annotation', roi, pathClass, measurements)
    }

    private static PathObject create(String type, roi, pathClass, measurements) {
        return new PathObject(type: type, ROI: roi, pathClass: pathClass, measurementList: measurements)
    }
}
