package qupath.lib.objects

import qupath.lib.roi.interfaces.ROI

class PathObjectTools {
    static ROI getROI(PathObject object, boolean preferNucleus) {
        return preferNucleus && object.getNucleusROI() != null ? object.getNucleusROI() : object.getROI()
    }
}
