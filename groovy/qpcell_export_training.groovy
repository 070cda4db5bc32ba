/** Export the regions in which you have corrected every nucleus, for `qpcell train`. Press Run. */

Qpcell.perform(this, args) { it.exportTraining() }
