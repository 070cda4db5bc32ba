package qupath.lib.gui

/** Its dialog notes each stage, and is cancelled at the one that the test names. */
class TaskRunnerFX {
    private final gui

    TaskRunnerFX(gui) { this.gui = gui }

    def makeProgressMonitor() { this }
    void startMonitoring(String message, int maximum, boolean mayCancel) { gui.isBusy = true }
    void updateProgress(int increment, String message, region) { gui.stages << message }
    boolean cancelled() { gui.cancelsAt && gui.stages.any { it.startsWith(gui.cancelsAt) } }
    void pluginCompleted(String message) { gui.isBusy = false }
}
