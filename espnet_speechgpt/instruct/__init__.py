"""SpeechInstruct: task wordings, dialogue sets and the sample builders."""
