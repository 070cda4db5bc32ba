package qupath.fx.dialogs

import qupath.lib.gui.QuPathGUI

class Dialogs {
    static final List<List<String>> shown = []

    static void showErrorMessage(String title, String text) { shown << ['error', text] }
    static void showInfoNotification(String title, String text) { shown << ['info', text] }

    static boolean showYesNoDialog(String title, String text) {
        shown << ['question', text]
        return QuPathGUI.instance.confirms
    }
}
