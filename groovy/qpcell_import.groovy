/**
 * Import the cells that qpcell found into the open image. For QuPath 0.5 to 0.7.
 *
 * In the script editor, press Run and choose the .geojson or .geojson.gz file. From the command line:
 *
 *     QuPath script -p project.qpproj -i slide.svs -s -a cells.geojson qpcell_import.groovy
 *
 * Add `-a any-image` to import a file that was made for another image.
 * Either the whole file is imported or nothing is. Objects that the image already has stay as they are.
 */

import com.google.gson.JsonElement
import com.google.gson.JsonObject
import com.google.gson.JsonParseException
import com.google.gson.JsonParser
import com.google.gson.stream.JsonReader
import com.google.gson.stream.JsonToken
import groovy.transform.CompileStatic
import java.nio.charset.StandardCharsets
import java.text.Normalizer
import java.util.function.Consumer
import java.util.regex.Pattern
import java.util.stream.IntStream
import java.util.zip.GZIPInputStream
import org.locationtech.jts.algorithm.locate.IndexedPointInAreaLocator
import org.locationtech.jts.geom.Coordinate
import org.locationtech.jts.geom.Envelope
import org.locationtech.jts.geom.Location
import org.locationtech.jts.index.strtree.STRtree
import qupath.lib.common.GeneralTools
import qupath.lib.images.servers.ImageServerBuilder
import qupath.lib.io.GsonTools
import qupath.lib.objects.PathObject
import qupath.lib.objects.PathObjectTools
import qupath.lib.objects.PathObjects
import qupath.lib.objects.hierarchy.PathObjectHierarchy
import qupath.lib.scripting.QP

def user = new QpcellUser(getClass().getClassLoader(), args.contains('any-image'))
try {
    def imageData = QP.getCurrentImageData()
    if (imageData == null)
        throw new QpcellRefusal('No image is open. Open the slide first.')
    def path = args.find { it != 'any-image' }
    def file = path ? new File(path) : user.chooseFile()
    if (file != null) {
        def summary = importFile(new QpcellFile(file), imageData, user)
        println summary
        user.showResult(summary)
    }
} catch (QpcellRefusal refusal) {
    user.showError(refusal.getMessage())
    throw refusal  // so that a batch or a command line does not take it for a success
}

String importFile(QpcellFile file, imageData, QpcellUser user) {
    def image = new QpcellImage(imageData.getServer())
    def slide = file.readSlide()
    def differences = slide ? image.differencesFrom(slide) : []
    if (differences && !user.acceptsOtherImage(file, differences))
        return 'Nothing was imported.'

    def hierarchy = imageData.getHierarchy()
    def existing = hierarchy.getFlattenedObjectList(null)
    def existingIds = existing.collect(new HashSet()) { it.getID() }
    def (double left, double top) = image.isUncropped() && slide?.origin_px ? slide.origin_px : [0, 0]
    def fresh = []
    int repeated = 0
    try {
        file.readObjects { object ->
            if (existingIds.contains(object.getID()))
                repeated++
            else
                fresh << (left || top ? moved(object, left, top) : object)
        }
    } catch (OutOfMemoryError ignored) {
        fresh.clear()
        throw new QpcellRefusal("QuPath has too little memory for ${file}. Raise the limit in its preferences, " +
                'or detect with --regions or --no-measurements. Nothing was imported.')
    }

    // For a file that does not name its slide, this is the only sign of a wrong image.
    def outside = differences ? 0 : fresh.count { !image.touches(it.getROI()) }
    if (outside && !user.acceptsOtherImage(file, ["${outside} of its objects lie outside this image"]))
        return 'Nothing was imported.'

    def parents = new QpcellParents(existing + fresh, hierarchy.getRootObject())
    fresh.groupBy { parents.parentOf(it) }.each { parent, children -> parent.addChildObjects(children) }
    if (fresh)
        hierarchy.fireHierarchyChangedEvent(this)

    def summary = "Imported ${fresh.size()} objects from ${file}."
    if (repeated)
        summary += " ${repeated} were there already and stay as they are; to replace them, delete them first."
    def others = existing.count { it.isDetection() } - repeated
    if (fresh && others > 0)
        summary += " The image also has ${others} earlier detections, which QuPath counts too."
    return summary
}

/**
 * An outline that is valid as float32 in one place need not be in another. So QuPath would refuse some if they were
 * moved before parsing, and PathObjectTools.transformObject can hang on them in 0.5. ROI.translate does neither.
 */
PathObject moved(PathObject object, double dx, double dy) {
    def roi = object.getROI().translate(dx, dy)
    def children = object.getChildObjects().toList().collect { moved(it, dx, dy) }
    def result = object
    if (object.isCell()) {  // its nucleus cannot be set
        def nucleus = object.getNucleusROI()?.translate(dx, dy)
        result = PathObjects.createCellObject(roi, nucleus, object.getPathClass(), object.getMeasurementList())
        result.setID(object.getID())
        result.setName(object.getName())
        result.setColor(object.getColor())
        result.setLocked(object.isLocked())
        if (object.getMetadata())
            result.getMetadata().putAll(object.getMetadata())
    } else {
        def measurements = new LinkedHashMap(object.getMeasurements())
        object.setROI(roi)  // which clears them
        object.getMeasurementList().withCloseable { it.putAll(measurements) }
        object.removeChildObjects(object.getChildObjects().toList())
    }
    result.addChildObjects(children)
    return result
}

/** A reason to import nothing, in one line: the cause, then the remedy. */
class QpcellRefusal extends RuntimeException {
    QpcellRefusal(String message) {
        super(message, null, false, false)
    }
}

/** A GeoJSON file, read a few features at a time. QuPath's own import holds all of its JSON at once. */
@CompileStatic
class QpcellFile {
    private static final int FORMAT_VERSION = 1
    private static final int BATCH_SIZE = 256
    private final File file

    QpcellFile(File file) {
        this.file = file
    }

    String toString() {
        return file.getName()
    }

    /** What the file records about its slide, or null. */
    Map readSlide() {
        return (Map) read { JsonReader json ->
            if (json.peek() != JsonToken.BEGIN_OBJECT)
                return null
            json.beginObject()
            while (json.hasNext()) {
                if (json.nextName() == 'qpcell') {
                    Map provenance = GsonTools.getInstance().fromJson(JsonParser.parseReader(json), Map)
                    if ((provenance.format_version as Integer) > FORMAT_VERSION)
                        throw new QpcellRefusal("${this} is from a newer qpcell. Update this script: qpcell groovy")
                    return provenance.slide
                }
                json.skipValue()
            }
            return null
        }
    }

    /** Pass on every object in file order. */
    void readObjects(Consumer<PathObject> consumer) {
        List<JsonElement> batch = []
        int done = 0
        def flush = {
            if (Thread.currentThread().isInterrupted())
                throw new QpcellRefusal('Stopped. Nothing was imported.')
            int first = done + 1
            // Most of the time goes into QuPath's geometry checks, so they get every core.
            def objects = new PathObject[batch.size()]
            IntStream.range(0, batch.size()).parallel().forEach { int i ->
                objects[i] = toObject(batch[i], first + i)
            }
            for (object in objects) {
                for (found in object.isRootObject() ? object.getChildObjects() : [object])
                    consumer.accept(found)
            }
            done += batch.size()
            batch.clear()
        }
        readFeatures { JsonElement feature ->
            batch.add(feature)
            if (batch.size() == BATCH_SIZE)
                flush()
        }
        flush()
    }

    private void readFeatures(Consumer<JsonElement> consumer) {
        read { JsonReader json ->
            if (json.peek() == JsonToken.BEGIN_ARRAY) {
                readArray(json, consumer)
            } else {
                def members = new JsonObject()
                boolean isCollection = false
                json.beginObject()
                while (json.hasNext()) {
                    String name = json.nextName()
                    if (name == 'features') {
                        isCollection = true
                        readArray(json, consumer)
                    } else {
                        members.add(name, JsonParser.parseReader(json))
                    }
                }
                json.endObject()
                if (members.has('geometry'))
                    consumer.accept(members)
                else if (!isCollection)
                    throw new QpcellRefusal("${this} holds no GeoJSON features. Choose the file that qpcell wrote.")
            }
            // Reading to the very end also checks a gzip file's checksum.
            if (json.peek() != JsonToken.END_DOCUMENT)
                throw new IOException('more follows the first JSON document')
        }
    }

    private static void readArray(JsonReader json, Consumer<JsonElement> consumer) {
        json.beginArray()
        while (json.hasNext())
            consumer.accept(JsonParser.parseReader(json))
        json.endArray()
    }

    private Object read(Closure action) {
        if (!file.isFile() || !file.canRead())
            throw new QpcellRefusal("Cannot open ${file}. Give the path of the GeoJSON file that qpcell wrote.")
        try (InputStream bytes = new FileInputStream(file)) {
            InputStream plain = file.getName().toLowerCase().endsWith('.gz') ? new GZIPInputStream(bytes, 65536) : bytes
            def json = new JsonReader(new InputStreamReader(plain, StandardCharsets.UTF_8))
            json.setLenient(true)  // as in QuPath, which takes a bare NaN
            return action(json)
        } catch (IOException | JsonParseException | IllegalStateException error) {
            if (error.getCause() instanceof OutOfMemoryError)
                throw error.getCause()  // Gson reports it as a parsing error
            throw new QpcellRefusal("${this} is cut short, damaged or not GeoJSON (${reason(error)}). " +
                    'Copy it again, or run qpcell again. Nothing was imported.')
        }
    }

    private PathObject toObject(JsonElement feature, int number) {
        try {
            PathObject object = GsonTools.getInstance().fromJson(feature, PathObject)
            if (object.getROI() == null && !object.isRootObject())
                throw new IllegalArgumentException('it has no geometry')
            // QuPath makes up a random id where there is no UUID, and a second run would not know the object.
            if (!object.getID().toString().equalsIgnoreCase(feature.getAsJsonObject().get('id')?.getAsString()))
                object.setID(UUID.nameUUIDFromBytes(feature.toString().getBytes(StandardCharsets.UTF_8)))
            return object
        } catch (RuntimeException error) {
            throw new QpcellRefusal("QuPath refuses feature ${number} of ${this} (${reason(error)}). " +
                    'Repair or remove it. Nothing was imported.')
        }
    }

    private static String reason(Throwable error) {
        if (error.getCause() != null)
            return reason(error.getCause())
        return (error.getMessage() ?: error.getClass().getSimpleName()).readLines()[0].take(120)
    }
}

/** The open image, as far as it decides whether a file's coordinates belong on it. */
class QpcellImage {
    private static final List<String> MOVES_PIXELS = ['affine', 'cropped', 'flipped', 'rotated']
    private final server
    private final List<String> transforms = []
    private final List<String> readerArgs = []

    QpcellImage(server) {
        this.server = server
        // Only the builder tells of a transform, a series or --no-crop: the URI is the file's in every case.
        def gson = GsonTools.getInstance()
        def builder = gson.fromJson(gson.toJsonTree(server.getBuilder(), ImageServerBuilder.ServerBuilder), Map)
        for (; builder != null; builder = builder.builder) {
            transforms.addAll(MOVES_PIXELS.intersect([builder.builderType]))
            readerArgs.addAll(builder.args ?: [])
        }
    }

    /** Whether the margin around the scanned area is shown, which qpcell, like QuPath by default, leaves out. */
    boolean isUncropped() {
        return '--no-crop' in readerArgs
    }

    boolean touches(roi) {
        if (roi.isEmpty())
            return true
        return roi.getBoundsX() <= server.getWidth() && roi.getBoundsX() + roi.getBoundsWidth() >= 0 &&
                roi.getBoundsY() <= server.getHeight() && roi.getBoundsY() + roi.getBoundsHeight() >= 0 &&
                roi.getZ() < server.nZSlices() && roi.getT() < server.nTimepoints()
    }

    /** Each way in which this image is not the slide that a file describes. */
    List<String> differencesFrom(Map slide) {
        def found = []
        def names = fileNames()
        if (slide.name && names && !names.any { hasName(it, slide.name) })
            found << "it is for '${slide.name}' and this is '${names[0]}'"

        if (slide.width && slide.height) {
            def (int width, int height) = [slide.width, slide.height]
            def (int left, int top) = slide.origin_px ?: [0, 0]
            boolean fits = isUncropped()
                    ? left + width <= server.getWidth() && top + height <= server.getHeight()
                    : width == server.getWidth() && height == server.getHeight()
            def size = "${server.getWidth()} x ${server.getHeight()}"
            if (!fits)
                found << "it is for ${width} x ${height} pixels and this has ${size}"
        }

        def series = readerArgs.join(' ') =~ /--series[ =](\d+)/
        if (slide.series != null && series.find() && series.group(1).toInteger() != slide.series)
            found << "it is for series ${slide.series as int} and this is series ${series.group(1)}"
        if (transforms)
            found << "QuPath shows this image ${transforms.join(' and ').replace('affine', 'transformed')}"
        return found
    }

    private List<String> fileNames() {
        return server.getURIs().findResults { uri ->
            def parts = (uri.getPath() ?: '').tokenize('/')
            // A Zarr image may be opened through a file inside its folder.
            parts.reverse().find { it.toLowerCase().endsWith('.zarr') } ?: (parts ? parts.last() : null)
        }
    }

    private static boolean hasName(String fileName, String slideName) {
        // macOS stores accents decomposed, and it and Windows ignore case.
        def (file, slide) = [fileName, slideName].collect { Normalizer.normalize(it, Normalizer.Form.NFC) }
        return file ==~ /(?iu)${Pattern.quote(slide)}((\.ome)?\.[^.]+)?/
    }
}

/**
 * QuPath's rule for a detection's parent: the smallest annotation or TMA core on its plane that holds its centroid.
 * resolveHierarchy() applies the same rule, but slowly, and it moves the user's objects too.
 */
class QpcellParents {
    private final STRtree index = new STRtree()
    private final PathObject root
    // QuPath 0.5 places and counts a cell by its nucleus, later versions by its whole outline.
    private final boolean byNucleus = GeneralTools.getVersion()?.startsWith('0.5.')

    QpcellParents(List<PathObject> objects, PathObject root) {
        this.root = root
        def regions = objects.findAll { (it.isAnnotation() || it.isTMACore()) && it.getROI().isArea() }
        regions.toSorted(PathObjectHierarchy.HIERARCHY_COMPARATOR).eachWithIndex { region, rank ->
            def outline = region.getROI().getGeometry()
            if (!outline.isEmpty()) {
                def locator = new IndexedPointInAreaLocator(outline)
                index.insert(outline.getEnvelopeInternal(), [region: region, rank: rank, locator: locator])
            }
        }
    }

    PathObject parentOf(PathObject object) {
        if (!object.isDetection())
            return root
        def roi = PathObjectTools.getROI(object, byNucleus)
        def centroid = new Coordinate(roi.getCentroidX(), roi.getCentroidY())
        def smallest = index.query(new Envelope(centroid)).sort { it.rank }.find {
            def around = it.region.getROI()
            around.getZ() == roi.getZ() && around.getT() == roi.getT() &&
                    it.locator.locate(centroid) != Location.EXTERIOR
        }
        return smallest ? smallest.region : root
    }
}

/** Questions and messages. The dialog classes are looked up by name, since they need QuPath's window. */
class QpcellUser {
    private static final String TITLE = 'qpcell'
    private final boolean anyImage
    private dialogs
    private choosers

    QpcellUser(ClassLoader loader, boolean anyImage) {
        this.anyImage = anyImage
        try {
            if (loader.loadClass('qupath.lib.gui.QuPathGUI').getMethod('getInstance').invoke(null) != null) {
                dialogs = loader.loadClass('qupath.fx.dialogs.Dialogs')
                choosers = loader.loadClass('qupath.fx.dialogs.FileChoosers')
            }
        } catch (ClassNotFoundException ignored) {
            // QuPath's core alone has no window.
        }
    }

    /** Null if the user cancels. */
    File chooseFile() {
        if (choosers == null)
            throw new QpcellRefusal('No file was given. Name it with: -a cells.geojson')
        def filter = choosers.createExtensionFilter('GeoJSON', '*.geojson', '*.gz', '*.json')
        return choosers.promptForFile('Choose the file that qpcell wrote', filter)
    }

    boolean acceptsOtherImage(QpcellFile file, List<String> differences) {
        String problem = "${file} belongs to another image: ${differences.join('; ')}."
        if (anyImage)
            return true
        if (dialogs == null)
            throw new QpcellRefusal("${problem} Nothing was imported. To import it all the same, add: -a any-image")
        return dialogs.showYesNoDialog(TITLE, problem + '\n\nImport it all the same?')
    }

    void showResult(String message) {
        dialogs?.showInfoNotification(TITLE, message)
    }

    void showError(String message) {
        dialogs?.showErrorMessage(TITLE, message)
    }
}
