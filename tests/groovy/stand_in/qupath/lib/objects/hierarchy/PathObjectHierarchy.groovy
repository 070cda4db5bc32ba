package qupath.lib.objects.hierarchy

import qupath.lib.objects.PathObject

class PathObjectHierarchy {
    public static final Comparator<PathObject> HIERARCHY_COMPARATOR = { PathObject a, PathObject b ->
        a.getROI().getGeometry().getArea() <=> b.getROI().getGeometry().getArea() ?: b.getLevel() <=> a.getLevel()
    } as Comparator

    final PathObject rootObject = new PathObject(type: 'root')
    private final List listeners = []
    private final List<PathObject> selected = []

    def getSelectionModel() { this }
    List<PathObject> getSelectedObjects() { selected }
    void selectObjects(Collection objects) { selected.addAll(objects) }
    void deselectObjects(Collection objects) { selected.removeAll(objects) }
    void clearSelection() { selected.clear() }

    List<PathObject> getFlattenedObjectList(List<PathObject> ignored) {
        def found = [rootObject]
        for (int i = 0; i < found.size(); i++)
            found.addAll(found[i].getChildObjects())
        return found
    }

    void addListener(listener) { listeners << listener }
    void fireHierarchyChangedEvent(source) { listeners*.call(source) }
}
