"""Works out from conversations what is worth remembering, and checks it against what was said."""
