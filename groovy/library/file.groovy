import com.google.gson.JsonElement
import com.google.gson.JsonObject
import com.google.gson.JsonParseException
import com.google.gson.JsonParser
import com.google.gson.stream.JsonReader
import com.google.gson.stream.JsonToken
import groovy.transform.CompileStatic
import java.nio.channels.ClosedByInterruptException
import java.nio.charset.StandardCharsets
import java.util.function.Consumer
import java.util.stream.IntStream
import java.util.zip.GZIPInputStream
import qupath.lib.io.GsonTools
import qupath.lib.objects.PathObject

/** A GeoJSON file, read a few features at a time. QuPath's own import holds all of its JSON at once. */
@CompileStatic
class QpcellFile {
    private static final int FORMAT_VERSION = 1
    private static final int BATCH_SIZE = 256
    private final File file
    private Map recorded
    private FileInputStream stream

    QpcellFile(File file) {
        this.file = file
    }

    String toString() {
        return file.getName()
    }

    /** What qpcell recorded about the run. Empty for another program's file. */
    Map provenance() {
        if (recorded == null)
            recorded = readProvenance() ?: [:]
        return recorded
    }

    boolean belongsTo(QpcellImage image) {
        Map slide = (Map) provenance().slide
        return slide?.name && image.fileNames() && !image.differencesFrom(slide)
    }

    private Map readProvenance() {
        return (Map) read { JsonReader json ->
            if (json.peek() != JsonToken.BEGIN_OBJECT)
                return null
            json.beginObject()
            while (json.hasNext()) {
                if (json.nextName() == 'qpcell') {
                    Map provenance = GsonTools.getInstance().fromJson(JsonParser.parseReader(json), Map)
                    if ((provenance.format_version as Integer) > FORMAT_VERSION)
                        throw new QpcellRefusal("${this} is from a newer qpcell. Run that one's set-up.")
                    return provenance
                }
                json.skipValue()
            }
            return null
        }
    }

    /** Pass on every object in file order, and now and then the share of the file that is read. */
    void readObjects(Consumer<Double> progress, Consumer<PathObject> consumer) {
        List<JsonElement> batch = []
        int done = 0
        def flush = {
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
            if (batch.size() == BATCH_SIZE) {
                progress.accept(stream.getChannel().position() / (double) file.length())
                flush()
            }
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
        try (FileInputStream bytes = new FileInputStream(file)) {
            stream = bytes
            InputStream plain = file.getName().toLowerCase().endsWith('.gz') ? new GZIPInputStream(bytes, 65536) : bytes
            def json = new JsonReader(new InputStreamReader(plain, StandardCharsets.UTF_8))
            json.setLenient(true)  // as in QuPath, which takes a bare NaN
            return action(json)
        } catch (ClosedByInterruptException ignored) {
            throw new QpcellStop()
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

    static String reason(Throwable error) {
        if (error.getCause() != null)
            return reason(error.getCause())
        return (error.getMessage() ?: error.getClass().getSimpleName()).readLines()[0].take(120)
    }
}
