#kmchart
version 1
global width 900
global height 750

chart title "CPU ticks by module" style stacking legend on antialiasing off
	optional-plot legend "%I" metric rtrace.profile.ticks
chart title "CPU ticks by function" style stacking legend on antialiasing off
	optional-plot legend "%I" metric rtrace.profile.function.ticks
