// Package picture checks an untrusted picture, and scales it down to fit, in bounded memory.
package picture

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"image"
	"image/color"
	"image/draw"
	_ "image/gif" // for image.Decode
	"image/jpeg"
	"image/png"
	"slices"

	_ "golang.org/x/image/webp" // for image.Decode
	"golang.org/x/sync/semaphore"
)

const (
	// maxDecodedBytes bounds the pixels that the whole program holds at once.
	maxDecodedBytes = 160 << 20
	maxSourceSide   = 1 << 16
)

// decoding is shared by all callers, since each of a daemon's conversations may have a picture.
var decoding = semaphore.NewWeighted(maxDecodedBytes)

// The ways in which a picture cannot be shown.
var (
	ErrDamaged  = errors.New("it is damaged, or of a kind that cannot be read")
	ErrTooLarge = errors.New("it has too many pixels")
)

// Picture is a PNG, JPEG or WebP file that decodes.
type Picture struct {
	MediaType string
	Data      []byte
	// Size is its width and height, and Original what they were.
	Size, Original image.Point
}

// Fit returns a picture with no side over maxSide pixels, and at most maxBytes. One that
// fits already keeps its bytes, except that a GIF becomes a PNG of its first frame.
func Fit(ctx context.Context, data []byte, maxSide, maxBytes int) (Picture, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || config.Width <= 0 || config.Height <= 0 {
		return Picture{}, ErrDamaged
	}
	original := image.Pt(config.Width, config.Height)
	longest := max(original.X, original.Y)
	weight := int64(original.X) * int64(original.Y) * bytesPerPixel(config, format, data)
	if longest > maxSourceSide || weight > maxDecodedBytes {
		return Picture{}, ErrTooLarge
	}
	// The scaled copy and its encoding take room too.
	weight = min(2*weight, maxDecodedBytes)
	if err := decoding.Acquire(ctx, weight); err != nil {
		return Picture{}, err
	}
	defer decoding.Release(weight)
	source, _, err := image.Decode(bytes.NewReader(data))
	if err != nil || source.Bounds().Empty() {
		return Picture{}, ErrDamaged
	}
	if longest <= maxSide && len(data) <= maxBytes && format != "gif" {
		return Picture{MediaType: "image/" + format, Data: data, Size: original, Original: original}, nil
	}
	// A GIF's first frame may be smaller than the whole.
	size := source.Bounds().Size()
	longest = max(size.X, size.Y)
	for side := min(longest, maxSide); side > 0; side = side * 3 / 4 {
		fitted := Picture{Size: image.Pt(max(size.X*side/longest, 1), max(size.Y*side/longest, 1)), Original: original}
		scaled := shrink(source, fitted.Size)
		if format != "jpeg" {
			fitted.MediaType, fitted.Data = "image/png", encodePNG(scaled)
		}
		if format == "jpeg" || len(fitted.Data) > maxBytes {
			fitted.MediaType, fitted.Data = "image/jpeg", encodeJPEG(scaled, exifOf(data))
		}
		if len(fitted.Data) <= maxBytes {
			return fitted, nil
		}
	}
	return Picture{}, ErrTooLarge
}

// bytesPerPixel is about what the decoder allocates.
func bytesPerPixel(config image.Config, format string, data []byte) int64 {
	const progressiveMarker, interlaceAt = "\xff\xc2\x00", 28
	size := int64(4)
	if config.ColorModel == color.RGBA64Model || config.ColorModel == color.NRGBA64Model {
		size = 8
	}
	switch {
	case format == "jpeg" && bytes.Contains(data, []byte(progressiveMarker)):
		return 3 * size
	case format == "png" && data[interlaceAt] != 0, format == "webp":
		return 2 * size
	}
	return size
}

// shrink gives each new pixel the mean of the area that it covers. It reads a row at a time,
// whereas the smooth scalers of x/image/draw hold 32 bytes for each pixel of a half-scaled copy.
func shrink(source image.Image, size image.Point) *image.RGBA {
	bounds := source.Bounds()
	scaled, row := image.NewRGBA(image.Rectangle{Max: size}), image.NewRGBA(image.Rect(0, 0, bounds.Dx(), 1))
	// Each has a spare pixel, for the share of nothing that the last one passes on.
	narrow, sums := make([]uint64, 4*size.X+4), make([]uint64, 4*size.X+4)
	area := uint64(bounds.Dx()) * uint64(bounds.Dy())
	for y := range bounds.Dy() {
		draw.Draw(row, row.Rect, source, bounds.Min.Add(image.Pt(0, y)), draw.Src)
		clear(narrow)
		for x := range bounds.Dx() {
			to, share, rest := split(x, bounds.Dx(), size.X)
			for channel, value := range row.Pix[4*x : 4*x+4] {
				narrow[4*to+channel] += uint64(value) * share
				narrow[4*to+4+channel] += uint64(value) * rest
			}
		}
		to, share, rest := split(y, bounds.Dy(), size.Y)
		endsRow := (y+1)*size.Y >= (to+1)*bounds.Dy()
		for i, value := range narrow[:4*size.X] {
			if sums[i] += value * share; endsRow {
				scaled.Pix[to*scaled.Stride+i], sums[i] = uint8((sums[i]+area/2)/area), value*rest
			}
		}
	}
	return scaled
}

// split says where pixel i of many falls among fewer: its share of that pixel, and of the next.
func split(i, many, fewer int) (to int, share, rest uint64) {
	to = i * fewer / many
	share = uint64(min(fewer, (to+1)*many-i*fewer))
	return to, share, uint64(fewer) - share
}

func encodePNG(picture *image.RGBA) []byte {
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, picture) // It fails only with its writer, or for an empty picture.
	return encoded.Bytes()
}

// encodeJPEG first lays the picture over white, since JPEG has no transparency.
func encodeJPEG(picture *image.RGBA, exif []byte) []byte {
	for pixel := range slices.Chunk(picture.Pix, 4) {
		white := 0xff - pixel[3]
		pixel[0], pixel[1], pixel[2], pixel[3] = pixel[0]+white, pixel[1]+white, pixel[2]+white, 0xff
	}
	var encoded bytes.Buffer
	_ = jpeg.Encode(&encoded, picture, &jpeg.Options{Quality: 85})
	return slices.Insert(encoded.Bytes(), 2, exif...)
}

// exifOf returns the segment of a JPEG file that says which way is up, if it has one.
func exifOf(data []byte) []byte {
	const firstAppMarker, lastAppMarker = 0xffe0, 0xffef
	for rest := data[2:]; len(rest) > 4; {
		marker, end := binary.BigEndian.Uint16(rest), 2+int(binary.BigEndian.Uint16(rest[2:]))
		if marker < firstAppMarker || marker > lastAppMarker || end > len(rest) {
			break
		}
		if bytes.HasPrefix(rest[4:], []byte("Exif\x00")) {
			return rest[:end]
		}
		rest = rest[end:]
	}
	return nil
}
