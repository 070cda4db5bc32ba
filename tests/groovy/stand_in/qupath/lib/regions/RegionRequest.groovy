package qupath.lib.regions

class RegionRequest {
    static List createInstance(String path, double downsample, int x, int y, int width, int height, int z, int t) {
        return [x, y, width, height]
    }
}
