package qupath.lib.objects

import qupath.lib.roi.ROI

class PathObjects {
    static PathObject createCellObject(ROI roi, ROI nucleus, pathClass, PathObject.Measurements measurements) {
        return new PathObject(type: 'cell', ROI: roi, nucleusROI: nucleus, pathClass: pathClass, measurementList: measurements)
    }
}
