package qupath.lib.gui.tools

import qupath.fx.dialogs.Dialogs
import qupath.lib.gui.QuPathGUI

class GuiTools {
    static boolean showParameterDialog(String title, form) {
        def parameters = form.getParameters()
        QuPathGUI.instance.offered = parameters.subMap(['analysis', 'where']).collectEntries { [it.key, it.value.choices] }
        QuPathGUI.instance.enters?.each { key, value -> parameters[key].value = value }
        return !QuPathGUI.instance.closes
    }

    static void openFile(File file) { Dialogs.shown << ['open', file.getPath()] }
}
