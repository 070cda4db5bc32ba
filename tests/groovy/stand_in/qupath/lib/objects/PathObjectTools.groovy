package qupath.lib.objects

import java.awt.geom.AffineTransform
import org.locationtech.jts.geom.util.AffineTransformation
import qupath.lib.roi.ROI

class PathObjectTools {
    static ROI getROI(PathObject object, boolean preferNucleus) {
        return preferNucleus && object.getNucleusROI() != null ? object.getNucleusROI() : object.getROI()
    }

    static PathObject transformObjectRecursive(PathObject object, AffineTransform by, boolean copyMeasurements, boolean createNewIDs) {
        def translation = AffineTransformation.translationInstance(by.getTranslateX(), by.getTranslateY())
        for (roi in [object.getROI(), object.getNucleusROI()] - null)
            roi.setGeometry(translation.transform(roi.getGeometry()))
        if (!copyMeasurements)
            object.getMeasurementList().values = []
        if (createNewIDs)
            object.setID(UUID.randomUUID())
        object.getChildObjects().each { transformObjectRecursive(it, by, copyMeasurements, createNewIDs) }
        return object
    }
}
