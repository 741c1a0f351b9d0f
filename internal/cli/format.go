package cli

import (
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/skilld/skilld/internal/api/describe"
)

// maxListed bounds the paths that one notice names.
const maxListed = 20

func formatSize(bytes int64) string { return units.BytesSize(float64(bytes)) }

func formatTime(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// listPaths joins the first of some paths, and counts the rest.
func listPaths(paths []string) string {
	var shown []string
	for _, name := range paths[:min(len(paths), maxListed)] {
		shown = append(shown, describe.Quoted(name))
	}
	if len(paths) > maxListed {
		shown = append(shown, fmt.Sprintf("and %d more", len(paths)-maxListed))
	}
	return strings.Join(shown, ", ")
}

// collect gathers a paging iterator's items, up to limit unless that is 0.
func collect[Item any](items iter.Seq2[Item, error], limit int) ([]Item, error) {
	var all []Item
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if all = append(all, item); len(all) == limit {
			break
		}
	}
	return all, nil
}
