package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A unit says what a figure counts, and so how it prints.
type unit string

const (
	inSeconds unit = "s"
	inBytes   unit = "B"
	inTimes   unit = "x" // a ratio
	perSecond unit = "/s"
	inUnits   unit = ""
)

// A figure is the median of some samples, with their range.
type figure struct {
	Median  float64 `json:"median"`
	Min     float64 `json:"min"`
	Max     float64 `json:"max"`
	Samples int     `json:"samples"`
	Unit    unit    `json:"unit,omitempty"`
}

// of summarizes samples, of which there is at least one.
func (u unit) of(samples ...float64) figure {
	s := slices.Sorted(slices.Values(samples))
	n := len(s)
	return figure{Median: (s[(n-1)/2] + s[n/2]) / 2, Min: s[0], Max: s[n-1], Samples: n, Unit: u}
}

func size[N int | int64](n N) figure { return inBytes.of(float64(n)) }

// ratio divides each sample by the baseline's of the same round, so that the machine's drift cancels out.
func ratio(samples, baseline []float64) figure {
	return inTimes.of(paired(samples, baseline, func(s, b float64) float64 { return s / b })...)
}

func paired(a, b []float64, combine func(a, b float64) float64) []float64 {
	out := make([]float64, len(a))
	for i := range a {
		out[i] = combine(a[i], b[i])
	}
	return out
}

func (f figure) String() string {
	low, high := f.Unit.format(f.Min), f.Unit.format(f.Max)
	if low == high {
		return low
	}
	return fmt.Sprintf("%s (%s to %s)", f.Unit.format(f.Median), low, high)
}

func (u unit) format(v float64) string {
	switch abs := math.Abs(v); {
	case u == inSeconds && abs < 1:
		return digits(v*1e3) + " ms"
	case u == inBytes && abs >= 1e9:
		return digits(v/1e9) + " GB"
	case u == inBytes && abs >= 1e6:
		return digits(v/1e6) + " MB"
	case u == inBytes && abs >= 1e4:
		return digits(v/1e3) + " kB"
	case u == inSeconds || u == inBytes:
		return digits(v) + " " + string(u)
	case u == inTimes:
		return digits(v) + "×"
	}
	return digits(v) + string(u)
}

// digits rounds to three significant digits, but never to tens.
func digits(v float64) string {
	if math.Abs(v) >= 99.95 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
