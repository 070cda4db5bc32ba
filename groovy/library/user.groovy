import qupath.lib.plugins.parameters.ParameterList

/** Questions, progress and messages. The window's classes are looked up by name, since there may be no window. */
class QpcellUser {
    private static final String TITLE = 'qpcell'
    private static final List<String> KEYS = ['analysis', 'options', 'where', 'points', 'project', 'folder']

    /** The script's arguments, each KEY=VALUE or KEY. Any other is the file to import. */
    final Map<String, String> given = [:]
    private final Script script
    private gui
    private monitor
    private int percentShown

    QpcellUser(Script script, String[] args) {
        this.script = script
        for (argument in args) {
            def (key, value) = argument.split('=', 2).toList()
            if (key in KEYS + 'any-image')
                given[key] = value == null ? 'true' : value
            else
                given.file = argument
        }
        try {
            gui = load('qupath.lib.gui.QuPathGUI').getMethod('getInstance').invoke(null)
        } catch (ClassNotFoundException ignored) {
            // QuPath's core alone has no window.
        }
    }

    boolean hasWindow() {
        return gui != null
    }

    List imagesOnScreen() {
        return gui == null ? [] : gui.getAllViewers()*.getImageData()
    }

    /** The z and t at which the image is shown, else the first. */
    List<Integer> planeOf(QpcellImage image) {
        def viewer = gui?.getAllViewers()?.find { image.data.is(it.getImageData()) }
        return viewer ? [viewer.getZPosition(), viewer.getTPosition()] : [0, 0]
    }

    boolean fillsIn(String title, ParameterList form) {
        return load('qupath.lib.gui.tools.GuiTools').showParameterDialog(title, form)
    }

    /** Null if the user cancels. */
    File chooseSource(boolean isFolder) {
        if (given.file)
            return new File(given.file)
        if (gui == null)
            throw new QpcellRefusal('No file was given. Name it with: -a cells.geojson')
        def choosers = load('qupath.fx.dialogs.FileChoosers')
        if (isFolder)
            return choosers.promptForDirectory('Choose the folder that qpcell wrote', (File) null)
        def filter = choosers.createExtensionFilter('GeoJSON', '*.geojson', '*.gz', '*.json')
        return choosers.promptForFile('Choose the file that qpcell wrote', filter)
    }

    boolean acceptsOtherImage(QpcellFile file, List<String> differences) {
        String problem = "${file} belongs to another image: ${differences.join('; ')}."
        if (given['any-image'])
            return true
        if (gui == null)
            throw new QpcellRefusal("${problem} Nothing was imported. To import it all the same, add: -a any-image")
        return dialogs().showYesNoDialog(TITLE, problem + '\n\nImport it all the same?')
    }

    /** QuPath's own progress dialog, which also keeps the objects from being edited meanwhile. */
    def withProgress(String heading, Closure action) {
        percentShown = 0
        monitor = gui == null ? null : load('qupath.lib.gui.TaskRunnerFX').newInstance(gui).makeProgressMonitor()
        monitor?.startMonitoring(heading, 100, true)
        try {
            return action()
        } finally {
            monitor?.pluginCompleted('')
            monitor = null
        }
    }

    /** Also the place where work stops, after Cancel or the editor's "Kill running script". */
    void progress(String stage, double share) {
        if (Thread.interrupted() || monitor?.cancelled())
            throw new QpcellStop()
        int percent = Math.min(99, (int) (100 * share))  // the dialog closes at 100
        monitor?.updateProgress(percent - percentShown, stage, null)
        percentShown = percent
    }

    void open(File file) {
        if (file.isFile() || file.list()) {
            log("See ${file}")
            if (gui != null)
                load('qupath.lib.gui.tools.GuiTools').openFile(file)
        }
    }

    void log(String message) {
        script.println(message)
    }

    void tell(String message) {
        log(message)
        dialogs()?.showInfoNotification(TITLE, message)
    }

    void showError(String message) {
        dialogs()?.showErrorMessage(TITLE, message)
    }

    private dialogs() {
        return gui == null ? null : load('qupath.fx.dialogs.Dialogs')
    }

    private Class load(String name) {
        return script.getClass().getClassLoader().loadClass(name)
    }
}

/** Questions, which the script's arguments answer if there are any, or no window. */
class QpcellForm {
    private final QpcellUser user
    private final ParameterList shown = new ParameterList()
    private final Map answers = [:]

    QpcellForm(QpcellUser user) {
        this.user = user
    }

    void choice(String key, String prompt, List<String> choices, boolean remembered = true) {
        answers[key] = user.given[key] ?: choices[0]
        shown.addChoiceParameter(key, prompt, remembered && last(key) in choices ? last(key) : choices[0], choices)
    }

    void text(String key, String prompt) {
        answers[key] = user.given[key] ?: ''
        shown.addStringParameter(key, prompt, last(key) ?: '')
    }

    void flag(String key, String prompt, boolean isOffered = true) {
        answers[key] = user.given[key] == 'true'
        if (isOffered)
            shown.addBooleanParameter(key, prompt, false)
    }

    void note(String text) {
        shown.addEmptyParameter(text)
    }

    /** Null if the user cancels. */
    Map ask(String title) {
        if (user.given || !user.hasWindow())
            return answers
        if (!user.fillsIn(title, shown))
            return null
        answers.putAll(shown.getKeyValueParameters(false).subMap(answers.keySet()))
        answers.each { key, value -> System.setProperty("qpcell.${key}", value.toString()) }
        return answers
    }

    /** Kept until QuPath is closed. */
    private static String last(String key) {
        return System.getProperty("qpcell.${key}")
    }
}
