"""Other tools' functions, with their names, arguments and boundary rules, on boxcull's engine."""
