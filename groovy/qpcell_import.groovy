/**
 * Import a result that qpcell wrote earlier. Press Run, and choose the .geojson or .geojson.gz file.
 *
 * It replaces qpcell's earlier objects, and keeps all that you made or edited.
 */

Qpcell.perform(this, args) { it.importResults() }
