"""The application's end of a runner. It works on any system, and believes nothing that it hears."""
