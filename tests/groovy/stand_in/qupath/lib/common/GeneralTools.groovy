package qupath.lib.common

class GeneralTools {
    static String version
}
