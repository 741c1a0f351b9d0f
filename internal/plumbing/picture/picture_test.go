package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/gif"
	"math/rand/v2"
	"runtime"
	"testing"
)

// halves returns a picture that is red above and blue below.
func halves(width, height int) *image.RGBA {
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	draw.Draw(picture, picture.Rect, image.NewUniform(color.RGBA{B: 255, A: 255}), image.Point{}, draw.Src)
	top := image.Rect(0, 0, width, height/2)
	draw.Draw(picture, top, image.NewUniform(color.RGBA{R: 255, A: 255}), image.Point{}, draw.Src)
	return picture
}

func TestATallPictureIsScaledInLittleMoreThanItsOwnMemory(t *testing.T) {
	data := encodePNG(halves(1200, 9000))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fitted, err := Fit(t.Context(), data, 2000, 1<<20)
	runtime.ReadMemStats(&after)
	if err != nil {
		t.Fatal(err)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > 1200*9000*5 {
		t.Errorf("it took %d bytes", used)
	}
	scaled, _, err := image.Decode(bytes.NewReader(fitted.Data))
	if err != nil || scaled.Bounds().Size() != image.Pt(266, 2000) || fitted.Original != image.Pt(1200, 9000) {
		t.Fatalf("got %v from %v: %v", fitted.Size, fitted.Original, err)
	}
	for y, want := range map[int]color.RGBA{0: {R: 255, A: 255}, 999: {R: 255, A: 255}, 1999: {B: 255, A: 255}} {
		if scaled.At(0, y) != want || scaled.At(265, y) != want {
			t.Errorf("row %d goes from %v to %v", y, scaled.At(0, y), scaled.At(265, y))
		}
	}
}

func TestAThinLineIsNotSkipped(t *testing.T) {
	line := image.NewGray(image.Rect(0, 0, 3, 3))
	line.Pix[1], line.Pix[4], line.Pix[7] = 240, 240, 240
	want := color.RGBA{80, 80, 80, 255}
	if scaled := shrink(line, image.Pt(2, 2)); scaled.At(0, 0) != want || scaled.At(1, 1) != want {
		t.Errorf("got %v", scaled.Pix)
	}
}

func TestFit(t *testing.T) {
	const exif = "\xff\xe1\x00\x0aExif\x00\x00up"
	small, noise := encodePNG(halves(40, 40)), halves(100, 100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	var still bytes.Buffer
	if err := gif.Encode(&still, halves(9, 9), nil); err != nil {
		t.Fatal(err)
	}
	bomb := bytes.Clone(small)
	copy(bomb[16:], "\x00\x00\xc0\x00\x00\x00\xc0\x00")
	binary.BigEndian.PutUint32(bomb[29:], crc32.ChecksumIEEE(bomb[12:29]))
	for name, test := range map[string]struct {
		data             []byte
		mediaType, holds string
		err              error
	}{
		"small":     {data: small, mediaType: "image/png", holds: string(small)},
		"heavy":     {data: encodePNG(noise), mediaType: "image/jpeg"},
		"photo":     {data: encodeJPEG(halves(300, 2), []byte(exif)), mediaType: "image/jpeg", holds: exif},
		"gif":       {data: still.Bytes(), mediaType: "image/png"},
		"cut off":   {data: small[:len(small)-20], err: ErrDamaged},
		"no header": {data: small[:12], err: ErrDamaged},
		"bomb":      {data: bomb, err: ErrTooLarge},
	} {
		got, err := Fit(t.Context(), test.data, 100, 3000)
		if !errors.Is(err, test.err) || got.MediaType != test.mediaType ||
			!bytes.Contains(got.Data, []byte(test.holds)) {
			t.Errorf("%s: got %s, %v", name, got.MediaType, err)
		}
		if err != nil {
			continue
		}
		if decoded, _, err := image.Decode(bytes.NewReader(got.Data)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if size := decoded.Bounds().Size(); size != got.Size || size.X > 100 || len(got.Data) > 3000 {
			t.Errorf("%s has %v in %d bytes", name, size, len(got.Data))
		}
	}
}
