// Runs the script named in `args` once for each JSON line on standard input, and answers with one JSON line.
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
def script = new GroovyScriptEngineImpl(getClass().getClassLoader()).compile(new File(args[0]).getText('UTF-8'))
def answers = new PrintStream(System.out, true, 'UTF-8')
def box = { roi -> roi?.with { [getBoundsX(), getBoundsY(), getBoundsWidth(), getBoundsHeight()] } }
def hierarchy = null
int events = 0

System.in.eachLine('UTF-8') { line ->
    def request = gson.fromJson(line, Map)
    if (request.objects != null) {
        hierarchy = new PathObjectHierarchy()
        def objects = request.objects.collect { GsonTools.getInstance().fromJson(gson.toJsonTree(it), PathObject) }
        hierarchy.getRootObject().addChildObjects(objects)
        hierarchy.addListener { events++ }
    }
    QP.open(request.image, hierarchy)
    QuPathGUI.instance = request.window
    Dialogs.shown.clear()
    events = 0

    def context = new SimpleScriptContext(writer: new StringWriter())
    context.setAttribute('args', request.args as String[], ScriptContext.ENGINE_SCOPE)
    String error = null
    try {
        script.eval(context)
    } catch (ScriptException wrapped) {
        Throwable cause = wrapped
        while (cause.getCause() != null)
            cause = cause.getCause()
        error = cause.getClass().getSimpleName() == 'QpcellRefusal' ? cause.getMessage() : "crash: ${cause}"
    }

    def objects = hierarchy.getFlattenedObjectList(null).findAll { !it.isRootObject() }.collect { [
        id: it.getID().toString(),
        parent: it.getParent().isRootObject() ? null : it.getParent().getID().toString(),
        name: it.getName(),
        box: box(it.getROI()),
        nucleus_box: it.isCell() ? box(it.getNucleusROI()) : null,
        measurements: it.getMeasurementList().size(),
    ] }
    answers.println gson.newBuilder().serializeNulls().create().toJson(
        printed: context.getWriter().toString(), error: error, dialogs: Dialogs.shown, events: events, objects: objects)
}
