package pages

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
)

//go:embed templates static
var assets embed.FS

// parseTemplates returns each page's template by its file's name. All have the layout and its parts.
func parseTemplates() map[string]*template.Template {
	shared := template.New("layout.html").Funcs(functions).Funcs(template.FuncMap{"static": staticLinks()})
	template.Must(shared.ParseFS(assets, "templates/shared/*.html"))
	pages := map[string]*template.Template{}
	files, _ := fs.Glob(assets, "templates/*.html") // The pattern is well formed.
	for _, file := range files {
		name := strings.TrimSuffix(path.Base(file), ".html")
		pages[name] = template.Must(template.Must(shared.Clone()).ParseFS(assets, file))
	}
	return pages
}

// staticLinks returns a function that gives a static file's address. That changes with the file's
// content, so browsers may keep it.
func staticLinks() func(name string) string {
	links := map[string]string{}
	files, _ := fs.Glob(assets, "static/*") // The pattern is well formed.
	for _, file := range files {
		content, _ := assets.ReadFile(file) // It was just listed.
		links[path.Base(file)] = fmt.Sprintf("%s?v=%.6x", file, sha256.Sum256(content))
	}
	return func(name string) string { return links[name] }
}

func serveStatic(w http.ResponseWriter, r *http.Request) {
	file := "static/" + r.PathValue("file")
	if info, err := fs.Stat(assets, file); err != nil || info.IsDir() {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "private, max-age=86400")
	http.ServeFileFS(w, r, assets, file)
}
