package toolkit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/plumbing/picture"
)

const (
	maxImages = 4
	// maxImageSide and maxImageBytes, which is 5 MiB in base64, are the most that some models'
	// APIs take. A picture that one refuses fails every later request of its conversation.
	maxImageSide  = 2000
	maxImageBytes = 5 << 20 / 4 * 3
	// maxPictureBytes bounds the file that is read to be scaled down.
	maxPictureBytes = 32 << 20
)

// isPicture reports whether data starts a picture of a kind that models can see.
func isPicture(data []byte) bool {
	kinds := []string{"image/png", "image/jpeg", "image/gif", "image/webp"}
	return slices.Contains(kinds, http.DetectContentType(data)) && isBinary(data)
}

// unfitPicture says why a picture cannot be shown, and what to do.
type unfitPicture string

func (u unfitPicture) Error() string { return string(u) }

// readPicture reads on after a file's start, and returns a picture that any model takes. If that
// was scaled down, the remark says so, since the model may go on to name places in it.
func readPicture(ctx context.Context, data []byte, total int64, read readFunc) (Image, string, error) {
	const tooLarge unfitPicture = "it is too large to show, so have a script crop it or make a smaller copy"
	if total > maxPictureBytes {
		return Image{}, "", tooLarge
	}
	for int64(len(data)) < total {
		more, _, err := read(int64(len(data)), total-int64(len(data)))
		if err != nil {
			return Image{}, "", err
		} else if len(more) == 0 {
			break
		}
		data = append(data, more...)
	}
	fitted, err := picture.Fit(ctx, data, maxImageSide, maxImageBytes)
	switch {
	case errors.Is(err, picture.ErrTooLarge):
		return Image{}, "", tooLarge
	case errors.Is(err, picture.ErrDamaged):
		return Image{}, "", unfitPicture(err.Error() + ", so have a script save it again as a PNG")
	}
	remark := ""
	if from, to := fitted.Original, fitted.Size; from != to {
		remark = fmt.Sprintf(" (scaled from %dx%d to %dx%d)", from.X, from.Y, to.X, to.Y)
	}
	return Image{MediaType: fitted.MediaType, Data: fitted.Data}, remark, err
}

// collectImages returns the pictures that a run printed or wrote, and notes on them.
func (c *Conversation) collectImages(
	ctx context.Context, stdout *output, written []string,
) (images []Image, notes []string) {
	var attached []string
	unread := 0
	attach := func(label string, read readFunc) {
		var image Image
		var remark string
		data, total, err := read(0, pageBytes)
		if err == nil {
			image, remark, err = readPicture(ctx, data, total, read)
		}
		// The run is done and must be reported, so a failure is only a note.
		if problem, ok := errors.AsType[unfitPicture](err); ok {
			notes = append(notes, label+" is not attached: "+problem.Error()+".")
		} else if err != nil {
			unread++
		} else {
			images, attached = append(images, image), append(attached, label+remark)
		}
	}
	if printed := stdout.Head.Bytes(); isPicture(printed) {
		attach("stdout", func(int64, int64) ([]byte, int64, error) {
			if stdout.Total > int64(len(printed)) {
				return nil, 0, unfitPicture("it is too large to print, so write it to a file")
			}
			return printed, stdout.Total, nil
		})
	}
	for _, name := range written {
		var where place = c.folder
		if path.IsAbs(name) {
			where = c.session
		}
		switch {
		case !slices.Contains([]string{".png", ".jpg", ".jpeg", ".gif", ".webp"}, strings.ToLower(path.Ext(name))):
		case len(images)+len(notes)+unread < maxImages:
			attach(quote(name), reader(ctx, where, name))
		default:
			unread++
		}
	}
	if len(images) > 0 {
		notes = append(notes, "Attached as images: "+strings.Join(attached, ", "))
	}
	if unread > 0 {
		notes = append(notes,
			fmt.Sprintf("%d image files are not attached. Look at one with read_workspace_file.", unread))
	}
	return images, notes
}
