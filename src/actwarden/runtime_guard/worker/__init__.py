"""All that runs beside the action. The action can rewrite it, so none of it is trusted."""
