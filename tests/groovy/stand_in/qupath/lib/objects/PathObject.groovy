package qupath.lib.objects

import qupath.lib.roi.ROI

class PathObject {
    String type
    UUID ID = UUID.randomUUID()
    ROI ROI, nucleusROI
    PathObject parent
    final List<PathObject> childObjects = []
    final Measurements measurementList = new Measurements()

    boolean isRootObject() { type == 'root' }
    boolean isCell() { type == 'cell' }
    boolean isDetection() { type in ['cell', 'detection', 'tile'] }
    boolean isTMACore() { type == 'tmaCore' }
    boolean isAnnotation() { !isRootObject() && !isDetection() && !isTMACore() }
    int getLevel() { parent == null ? 0 : parent.getLevel() + 1 }

    void addChildObjects(Collection<PathObject> children) {
        for (child in children) {
            child.parent?.childObjects?.remove(child)
            child.parent = this
            childObjects.add(child)
        }
    }

    static class Measurements {
        float[] values = []

        int size() { values.length }
    }
}
