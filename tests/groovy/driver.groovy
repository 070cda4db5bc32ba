// Runs a script of the folder named in `args` for each JSON line on standard input, and answers with one JSON line.
// It goes through javax.script with `args` in the context, as QuPath does.

import com.google.gson.Gson
import javax.script.ScriptContext
import javax.script.ScriptException
import javax.script.SimpleScriptContext
import org.codehaus.groovy.jsr223.GroovyScriptEngineImpl
import qupath.fx.dialogs.Dialogs
import qupath.lib.gui.QuPathGUI
import qupath.lib.io.GsonTools
import qupath.lib.objects.PathObject
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import qupath.lib.scripting.QP

def gson = new Gson()
def loader = getClass().getClassLoader()
def compiled = { String name ->
    new GroovyScriptEngineImpl(loader).compile(new File(args[0], "qpcell_${name}.groovy").getText('UTF-8'))
}.memoize()
def answers = new PrintStream(System.out, true, 'UTF-8')
def box = { roi -> roi?.with { [getBoundsX(), getBoundsY(), getBoundsWidth(), getBoundsHeight()] } }
def parsed = { features -> features.collect { GsonTools.getInstance().fromJson(gson.toJsonTree(it), PathObject) } }
def hierarchyOf = { features -> new PathObjectHierarchy().tap { getRootObject().addChildObjects(parsed(features)) } }
def describe = { hierarchy ->
    hierarchy.getFlattenedObjectList(null).findAll { !it.isRootObject() }.collect { [
        id: it.getID().toString(),
        parent: it.getParent().isRootObject() ? null : it.getParent().getID().toString(),
        name: it.getName(),
        classification: it.getPathClass()?.toString(),
        is_detection: it.isDetection(),
        z: it.getROI().getZ(),
        box: box(it.getROI()),
        nucleus_box: it.isCell() ? box(it.getNucleusROI()) : null,
        measurements: it.getMeasurementList().size(),
    ] }
}
def savedAndReopened = { hierarchy ->
    def bytes = new ByteArrayOutputStream()
    bytes.withObjectOutputStream { it.writeObject(hierarchy.getRootObject()) }
    def root = new ByteArrayInputStream(bytes.toByteArray()).withObjectInputStream(loader) { it.readObject() }
    new PathObjectHierarchy().tap { getRootObject().addChildObjects(root.getChildObjects().toList()) }
}
def hierarchy = null

System.in.eachLine('UTF-8') { line ->
    def request = gson.fromJson(line, Map)
    hierarchy = request.objects != null ? hierarchyOf(request.objects) : hierarchy
    def byId = hierarchy.getFlattenedObjectList(null).collectEntries { [it.getID().toString(), it] }
    request.edits?.each { id, edit ->
        def object = byId[id]
        if (edit.classification)
            object.setClassifications([edit.classification])
        if (edit.name)
            object.setName(edit.name)
        if (edit.outline)
            object.setROI(parsed([edit.outline])[0].getROI())
        if (edit.deleted)
            object.getParent().removeChildObjects([object])
    }
    hierarchy.getRootObject().addChildObjects(parsed(request.drawn ?: []))
    if (request.objects == null)
        hierarchy = savedAndReopened(hierarchy)
    hierarchy.getSelectionModel().selectObjects(hierarchy.getFlattenedObjectList(null).findAll { it.getID().toString() in request.selected })
    int events = 0
    hierarchy.addListener { events++ }
    QP.currentImageData = request.image ? QP.open(request.image, hierarchy) : null

    def saved = [:]
    def entries = request.project?.images?.collect { image ->
        new Expando(getImageName: { image.name }, saveImageData: { saved[image.name] = describe(it.getHierarchy()) },
                readImageData: { image.is_open ? null : QP.open(image, hierarchyOf(image.objects ?: [])) }, isOpen: image.is_open)
    }
    QP.project = request.project ? new Expando(getPath: { new File(request.project.path).toPath() },
            getImageList: { entries }, getEntry: { entries.find { it.isOpen } }) : null
    def window = request.window == null ? null : new Expando(request.window + [stages: [] as Set, getAllViewers: { [] }])
    QuPathGUI.instance = window
    Dialogs.shown.clear()

    def context = new SimpleScriptContext(writer: new StringWriter())
    context.setAttribute('args', request.args as String[], ScriptContext.ENGINE_SCOPE)
    String error = null
    def script = compiled(request.script)
    try {
        script.eval(context)
    } catch (ScriptException wrapped) {
        Throwable cause = wrapped
        while (cause.getCause() != null)
            cause = cause.getCause()
        error = cause.getClass().getSimpleName() == 'QpcellRefusal' ? cause.getMessage()
                : "crash: ${cause} at ${cause.getStackTrace().find { it.getClassName().startsWith('Qpcell') }}"
    }
    hierarchy.getSelectionModel().clearSelection()
    System.getProperties().keySet().removeIf { it.startsWith('qpcell.') }

    answers.println gson.newBuilder().serializeNulls().create().toJson(
        printed: context.getWriter().toString(), error: window?.isBusy ? 'crash: the progress dialog stays open' : error,
        dialogs: Dialogs.shown, events: events, objects: describe(hierarchy), saved: saved,
        offered: window?.offered, stages: window?.stages, processes: ProcessHandle.current().descendants().count())
}
