package qupath.lib.objects

import qupath.lib.roi.ROI

class PathObject {
    String type, name, pathClass
    Integer color
    boolean locked
    UUID ID = UUID.randomUUID()
    ROI ROI, nucleusROI
    PathObject parent
    final List<PathObject> childObjects = []
    Measurements measurementList = new Measurements()

    boolean isRootObject() { type == 'root' }
    boolean isCell() { type == 'cell' }
    boolean isDetection() { type in ['cell', 'detection', 'tile'] }
    boolean isTMACore() { type == 'tmaCore' }
    boolean isAnnotation() { !isRootObject() && !isDetection() && !isTMACore() }
    int getLevel() { parent == null ? 0 : parent.getLevel() + 1 }

    Map getMetadata() { [:] }
    Map getMeasurements() { measurementList.values.toList().indexed() }

    void setROI(ROI roi) {
        this.@ROI = roi
        measurementList.values = []
    }

    void removeChildObjects(Collection<PathObject> children) {
        childObjects.removeAll(children)
    }

    void addChildObjects(Collection<PathObject> children) {
        for (child in children) {
            child.parent?.childObjects?.remove(child)
            child.parent = this
            childObjects.add(child)
        }
    }

    static class Measurements implements AutoCloseable {
        float[] values = []

        int size() { values.length }
        void putAll(Map more) { values = values.toList() + more.values() }
        void close() {}
    }
}
