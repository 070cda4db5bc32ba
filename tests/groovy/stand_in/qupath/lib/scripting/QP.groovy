package qupath.lib.scripting

import javax.imageio.ImageIO
import qupath.lib.color.ColorDeconvolutionStains
import qupath.lib.common.GeneralTools

class QP {
    static currentImageData, project

    /** Not QuPath's: how the tests open an image. Only getters exist, so the scripts cannot lean on more. */
    static open(Map image, hierarchy) {
        GeneralTools.version = image.version
        def pixels = image.pixels ? ImageIO.read(new File(image.pixels)) : null
        def server = getters(
            getWidth: image.width as int, getHeight: image.height as int, nZSlices: image.planes as int, nTimepoints: 1,
            getURIs: [new URI(image.uri)], getBuilder: image.builder, getPath: image.uri, close: null,
            isRGB: pixels?.getRaster()?.getNumBands() == 3, nChannels: pixels?.getRaster()?.getNumBands(),
            getMetadata: getters(getChannels: [getters(getName: 'DAPI')]),
            getPixelType: getters(name: "UINT${pixels?.getSampleModel()?.getSampleSize(0)}".toString()),
            getPixelCalibration: getters(hasPixelSizeMicrons: image.um != null, getPixelWidthMicrons: image.um, getPixelHeightMicrons: image.um))
        server.readRegion = { List box -> pixels.getSubimage(*box) }
        def stains = image.stains ? new ColorDeconvolutionStains(text: image.stains) : null
        def data = getters(getServer: server, getHierarchy: hierarchy, getImageType: getters(name: image.type),
            getColorDeconvolutionStains: stains, isChanged: false)
        hierarchy.addListener { data.isChanged = { true } }
        return data
    }

    private static Expando getters(Map values) {
        return new Expando(values.collectEntries { name, value -> [name, { -> value }] })
    }
}
