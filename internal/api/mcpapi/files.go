package mcpapi

import (
	"context"
	"io"
	"net/url"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/skill"
	"github.com/skilld/skilld/toolkit"
)

const (
	// maxReadBytes keeps a file, in base64, within the size of a message.
	maxReadBytes = 10 << 20
	// maxLinks is low, since hosts show each link to the model.
	maxLinks = 20
)

// nameLocalFiles sets the URIs of a conversation on stdio. Those of a local folder
// are its files' own, so the host can open them at any size.
func (c *conversation) nameLocalFiles(dir string) error {
	c.filesURI = "workspace://" + c.Workspace() + "/"
	if dir == "" {
		return nil
	}
	dir, err := filepath.Abs(dir)
	c.dirURI = "file:///" + escapePath(strings.TrimPrefix(filepath.ToSlash(dir), "/")) + "/"
	return err
}

// escapePath escapes all but unreserved characters, and the slashes between names.
func escapePath(name string) string {
	escaped := strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(name))
	if rest, absolute := strings.CutPrefix(escaped, "/"); absolute {
		// Proxies and routers merge two slashes into one.
		return "%2F" + rest
	}
	return escaped
}

func (c *conversation) link(file toolkit.File) *mcp.ResourceLink {
	base := c.filesURI
	if c.dirURI != "" && !path.IsAbs(file.Path) {
		base = c.dirURI
	}
	return &mcp.ResourceLink{
		URI: base + escapePath(file.Path), Name: skill.Visible(file.Path), MIMEType: file.MediaType, Size: &file.Size,
	}
}

// pathOf returns the file that one of the conversation's links names.
func (c *conversation) pathOf(uri string) (name string, ok bool) {
	for _, base := range []string{c.filesURI, c.dirURI} {
		if escaped, found := strings.CutPrefix(uri, base); found && base != "" {
			name, err := url.PathUnescape(escaped)
			return name, err == nil
		}
	}
	return "", false
}

// aboutTransfer tells the model how its user hands files in and takes them out over HTTP.
func (c *conversation) aboutTransfer() string {
	if c.handle == "" {
		return ""
	}
	return " The user can upload or download a file of the working folder with PUT or GET on " + c.filesURI + "PATH."
}

func handleInLink(uri string) (handle string, found bool) {
	_, rest, found := strings.Cut(uri, FilesPath)
	handle, _, _ = strings.Cut(rest, "/")
	return handle, found
}

// readLink answers resources/read for a link of the server's conversation, or of one that it can join.
func (s *server) readLink(ctx context.Context, uri string) (*mcp.ReadResourceResult, error) {
	c := s.conversation
	if handle, found := handleInLink(uri); found && s.join != nil {
		if handle == "" {
			return nil, mcp.ResourceNotFoundError(uri)
		}
		joined, leave, err := s.join(ctx, handle)
		if err != nil {
			return nil, resourceError(uri, err)
		}
		defer leave()
		c = joined
	}
	link, from, inParts := strings.Cut(uri, "?offset=")
	offset, err := strconv.ParseUint(from, 10, 63)
	name, ok := c.pathOf(link)
	if !ok || inParts && err != nil {
		return nil, mcp.ResourceNotFoundError(uri)
	}
	file, content, err := c.Open(ctx, name)
	if err != nil {
		return nil, resourceError(uri, err)
	}
	defer content.Close()
	if file.Size > maxReadBytes && !inParts {
		return nil, resourceError(uri, fault.New(fault.TooLarge, "the file is over %d MiB: fetch an http or file URI "+
			"directly, or read it in parts of that size, by adding ?offset=BYTES to its URI", maxReadBytes>>20))
	}
	skipped := min(int64(offset), file.Size)
	data := make([]byte, min(file.Size-skipped, maxReadBytes))
	if _, err = io.CopyN(io.Discard, content, skipped); err == nil {
		_, err = io.ReadFull(content, data)
	}
	if err != nil {
		return nil, resourceError(uri, err)
	}
	return contentsOf(uri, file.MediaType, data), nil
}
