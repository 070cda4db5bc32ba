/** Score the cells as you have corrected them, with no new detection, and open the new report. Press Run. */

Qpcell.perform(this, args) { it.analyse(true) }
