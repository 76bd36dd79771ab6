"""The journal's state, the one loop, and the one pipeline that every call takes."""
