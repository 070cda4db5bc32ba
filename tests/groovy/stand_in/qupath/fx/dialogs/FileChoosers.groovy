package qupath.fx.dialogs

import qupath.lib.gui.QuPathGUI

class FileChoosers {
    static List createExtensionFilter(String description, String... extensions) { extensions.toList() }

    static File promptForDirectory(String title, File start) { new File(QuPathGUI.instance.chooses) }

    static File promptForFile(String title, List... filters) {
        String path = QuPathGUI.instance.chooses
        return path && filters.flatten().any { path.endsWith(it - '*') } ? new File(path) : null
    }
}
