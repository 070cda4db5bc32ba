package qupath.lib.color

class ColorDeconvolutionStains {
    String text
    double maxRed = 255, maxGreen = 255, maxBlue = 255

    static String getColorDeconvolutionStainsAsString(ColorDeconvolutionStains stains, int decimals) { stains.text }
}
