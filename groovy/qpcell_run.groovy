/**
 * Find and measure cells, or score an assay, with qpcell. Press Run.
 *
 * Running it again replaces qpcell's earlier objects, and keeps all that you made or edited.
 */

Qpcell.perform(this, args) { it.analyse(false) }
