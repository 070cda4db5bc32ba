package qupath.lib.scripting

import qupath.lib.common.GeneralTools

class QP {
    static currentImageData

    /** Not QuPath's: how the tests open an image. Only getters exist, so the script cannot lean on more. */
    static void open(Map image, hierarchy) {
        GeneralTools.version = image?.version
        def server = new Expando(
            getWidth: { image.width as int }, getHeight: { image.height as int }, nZSlices: { 2 }, nTimepoints: { 1 },
            getURIs: { [new URI(image.uri)] }, getBuilder: { image.builder })
        currentImageData = image ? new Expando(getServer: { server }, getHierarchy: { hierarchy }) : null
    }
}
