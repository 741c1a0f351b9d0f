// Command searcheval measures search and the prompt catalog on labelled queries.
//
//	go run ./test/searcheval [-url EMBEDDINGS_ENDPOINT] FOLDER [MODEL...]
//
// The folder holds skills.jsonl.gz, with {name, description, body} on each line, and
// queries.jsonl, with {id, query, relevant, kind}. The kind is "task" or "short", and
// queries whose ids are the same up to a "#" belong to one task.
package main

import (
	"compress/gzip"
	"embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/skilld/skilld/internal/catalog/search"
)

// languages has the same needs in three languages, written and labelled by a model.
// They take no part in cross-validation.
//
//go:embed languages.jsonl
var languages embed.FS

func main() {
	endpoint := flag.String("url", "", "the base URL of an embeddings endpoint that serves the models")
	flag.Parse()
	if flag.Arg(0) == "" || flag.NArg() > 1 && *endpoint == "" {
		fmt.Fprintln(os.Stderr, "usage: searcheval [-url URL] FOLDER [MODEL...], or make eval-search DATA=FOLDER")
		os.Exit(2)
	}
	if err := run(os.DirFS(flag.Arg(0)), *endpoint, flag.Args()[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "searcheval:", err)
		os.Exit(1)
	}
}

func run(folder fs.FS, endpoint string, models []string) error {
	skills, skillsErr := readLines[search.Document](folder, "skills.jsonl.gz")
	queries, queriesErr := readLines[query](folder, "queries.jsonl")
	more, moreErr := readLines[query](languages, "languages.jsonl")
	if err := errors.Join(skillsErr, queriesErr, moreErr); err != nil {
		return err
	}
	queries = append(queries, more...)
	var meanings []meaning
	for _, model := range models {
		m, err := embedAll(endpoint, model, skills, queries)
		if err != nil {
			return fmt.Errorf("%s: %w", model, err)
		}
		meanings = append(meanings, m)
	}
	_, err := fmt.Print(report(skills, queries, meanings))
	return err
}

func readLines[T any](folder fs.FS, name string) ([]T, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var content io.Reader = file
	if strings.HasSuffix(name, ".gz") {
		if content, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	var records []T
	for decoder := json.NewDecoder(content); ; {
		var record T
		if err := decoder.Decode(&record); errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: record %d: %w", name, len(records)+1, err)
		}
		records = append(records, record)
	}
}
