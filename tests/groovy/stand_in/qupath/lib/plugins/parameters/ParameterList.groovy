package qupath.lib.plugins.parameters

class ParameterList {
    private final Map<String, Map> parameters = [:]

    void addChoiceParameter(String key, String prompt, value, List choices) { add(key, value).choices = choices }
    void addStringParameter(String key, String prompt, String value) { add(key, value) }
    void addBooleanParameter(String key, String prompt, boolean value) { add(key, value) }
    void addEmptyParameter(String text) {}
    Map getParameters() { parameters }
    Map getKeyValueParameters(boolean includeHidden) { parameters.collectEntries { [it.key, it.value.value] } }

    private Map add(String key, value) { parameters[key] = [value: value] }
}
