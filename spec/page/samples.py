"""Traces that several tests open."""

from browser import MIB

PINNED = f"""device 0 capacity={1000 * MIB}
frame 1 "/env/site-packages/torch/optim/adam.py" 7 "init_state"
frame 2 "train.py" 40 "step"
frame 3 "train.py" 90 "evaluate"
stack 1 1 2
stack 2 3
begin "step" t=0
a 1 {600 * MIB} 0 t=1000
f 1
a 2 {4 * MIB} 0 stack=1 tag="moments" t=2000000
end
a 3 {30 * MIB} 1 stack=2
p
a 4 {700 * MIB} 0 stack=2 t=5000000
"""
