package qupath.lib.gui

class QuPathGUI {
    /** What the user would answer, or null where there is no window. */
    static Expando instance
}
