package qupath.lib.objects

import qupath.lib.roi.interfaces.ROI

class PathObject implements Serializable {
    String type, name, pathClass
    Integer color
    boolean locked, missing
    final Map<String, String> metadata = [:]
    UUID ID = UUID.randomUUID()
    ROI ROI, nucleusROI
    PathObject parent
    final List<PathObject> childObjects = []
    Measurements measurementList = new Measurements()

    boolean hasMetadata() { !metadata.isEmpty() }
    boolean isRootObject() { type == 'root' }
    boolean isCell() { type == 'cell' }
    boolean isDetection() { type in ['cell', 'detection', 'tile'] }
    boolean isTile() { type == 'tile' }
    boolean isTMACore() { type == 'tmaCore' }
    boolean isAnnotation() { !isRootObject() && !isDetection() && !isTMACore() }
    int getLevel() { parent == null ? 0 : parent.getLevel() + 1 }

    Map getMeasurements() { [measurementList.names, measurementList.values.toList()].transpose().collectEntries() }
    void setClassifications(Collection<String> names) { pathClass = names.join(': ') }

    void removeChildObjects(Collection<PathObject> children) {
        childObjects.removeAll(children.toSet())
        children*.parent = null
    }

    void addChildObjects(Collection<PathObject> children) {
        for (child in children) {
            child.parent?.childObjects?.remove(child)
            child.parent = this
            childObjects.add(child)
        }
    }

    static class Measurements implements AutoCloseable, Serializable {
        private static final Map<List<String>, List<String>> SHARED = [:].asSynchronized()
        List<String> names = []
        float[] values = []

        int size() { values.length }
        void close() {}

        void putAll(Map<String, Number> all) {
            names = SHARED.computeIfAbsent(all.keySet().toList()) { it }
            values = all.values() as float[]
        }
    }
}
