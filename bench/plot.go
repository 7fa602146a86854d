package main

import (
	"bytes"
	"flag"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A plot has no background, and only mid tones, so that it reads on a light page and on a dark one.
var (
	ink      = color.NRGBA{0x7d, 0x85, 0x90, 0xff}
	faintInk = color.NRGBA{0x7d, 0x85, 0x90, 0x40}
)

// Each way has a shape as well as a colour, for readers who cannot tell those apart.
var pens = []struct {
	way   way
	color color.Color
	shape draw.GlyphDrawer
}{
	{wholeBlobs, color.NRGBA{0xe0, 0x56, 0x3b, 0xff}, draw.BoxGlyph{}},
	{dedupDriver, color.NRGBA{0xc9, 0x8f, 0x0a, 0xff}, draw.PyramidGlyph{}},
	{dbosSteps, color.NRGBA{0xb0, 0x6a, 0xd9, 0xff}, draw.RingGlyph{}},
	{floor, ink, draw.CrossGlyph{}},
	{byReference, color.NRGBA{0x1f, 0x8f, 0xeb, 0xff}, draw.CircleGlyph{}},
}

type curve struct {
	way    way
	points plotter.XYs
}

func (c *curve) add(x, y float64) { c.points = append(c.points, plotter.XY{X: x, Y: y}) }

type panel struct {
	title, x string
	log      bool // of the y axis
	curves   []curve
}

func plotsFlag(flags *flag.FlagSet) *string {
	return flags.String("plots", "", "draw the curves as SVG into `directory`, such as ../docs")
}

// drawPlots draws panels side by side over one legend, if there is a directory to draw into.
func drawPlots(dir, name string, panels ...panel) error {
	if dir == "" {
		return nil
	}
	const width, height, legendHeight = 690, 270, 28
	svg := vgsvg.New(width, height)
	page := draw.New(svg)
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 18, PadTop: 4, PadLeft: 4, PadRight: 8, PadBottom: legendHeight}
	var ways []way
	for i, p := range panels {
		chart, err := p.plot()
		if err != nil {
			return err
		}
		chart.Draw(tiles.At(page, i, 0))
		for _, c := range p.curves {
			ways = append(ways, c.way)
		}
	}
	drawLegend(page, ways)
	var out bytes.Buffer
	if _, err := svg.WriteTo(&out); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	// Few readers have the font that was measured, and Arial and Helvetica have its widths.
	return os.WriteFile(filepath.Join(dir, name), bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,Helvetica,sans-serif")), 0o644)
}

func lettering(size vg.Length) text.Style {
	return text.Style{Color: ink, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}, Handler: plot.DefaultTextHandler}
}

func (p panel) plot() (*plot.Plot, error) {
	chart := plot.New()
	restyle := func(s *text.Style, size vg.Length) { s.Color, s.Font = ink, lettering(size).Font }
	chart.BackgroundColor, chart.Title.Text, chart.Title.Padding, chart.X.Label.Text = nil, p.title, 8, p.x
	restyle(&chart.Title.TextStyle, 12)
	for _, axis := range []*plot.Axis{&chart.X, &chart.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Marker = ink, ink, roundTicks{}
		restyle(&axis.Label.TextStyle, 11)
		restyle(&axis.Tick.Label, 10)
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, faintInk
	chart.Add(grid)
	for _, pen := range pens {
		i := slices.IndexFunc(p.curves, func(c curve) bool { return c.way == pen.way })
		if i < 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(p.curves[i].points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width, marks.GlyphStyle = pen.color, 1.6, draw.GlyphStyle{Color: pen.color, Radius: 2.4, Shape: pen.shape}
		chart.Add(line, marks)
	}
	if chart.X.Min = 0; p.log {
		chart.Y.Scale, chart.Y.Tick.Marker = plot.LogScale{}, plot.LogTicks{Prec: -1}
	} else {
		chart.Y.Min, chart.Y.Max = 0, chart.Y.Max*1.1
	}
	return chart, nil
}

func drawLegend(page draw.Canvas, ways []way) {
	at, label := vg.Point{X: 30, Y: 10}, lettering(11)
	label.YAlign = text.YCenter
	for _, pen := range slices.Backward(pens) {
		if slices.Contains(ways, pen.way) {
			page.StrokeLine2(draw.LineStyle{Color: pen.color, Width: 1.6}, at.X, at.Y, at.X+22, at.Y)
			page.DrawGlyph(draw.GlyphStyle{Color: pen.color, Radius: 2.8, Shape: pen.shape}, vg.Point{X: at.X + 11, Y: at.Y})
			page.FillText(label, vg.Point{X: at.X + 28, Y: at.Y + 1}, string(pen.way))
			at.X += 54 + label.Width(string(pen.way))
		}
	}
}

// roundTicks marks an axis that starts at 0 in steps of 1, 2 or 5 times a power of ten.
type roundTicks struct{}

func (roundTicks) Ticks(_, limit float64) (ticks []plot.Tick) {
	step := 0.01
	for i := 0; limit/step > 6; i++ {
		step *= []float64{2, 2.5, 2}[i%3]
	}
	for i := 0.0; i*step <= limit; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: digits(i * step)})
	}
	return ticks
}
