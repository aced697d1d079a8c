"""The dashboard. It reaches agents only through the `Machine`. Each part imports only those below it.

launch, app           open it, and put the parts together
commands              the actions that work everywhere
router                sends each key and click where it belongs
painter, chrome       place everything, and draw what surrounds the panes
navigator, workspace  move among the panes, and change their layout
panes, dialogs        what the user looks at and answers
context               all that a pane or a dialog may use
state, clipboard      agents, settings, layout, background jobs; the user's clipboard
keys, theme           what keys do, and how things look
engine                the outer terminal, and all use of Textual
"""
