package qupath.lib.common

class GeneralTools {
    static String version

    static java.nio.file.Path toPath(URI uri) { java.nio.file.Path.of(uri) }
}
