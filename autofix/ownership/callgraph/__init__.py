"""What each expression may evaluate to, and so the callees of each call and the callers of each
function.

This is a points-to analysis without contexts (0-CFA). There is one abstract object for each class,
and one for each place that builds a layer or a container. A set is complete unless it holds
`UNKNOWN`. What is handed to unresolved code *escapes*: anybody may call it, with anything.
"""
