package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// codeBlocks returns a page's blocks in one language.
func codeBlocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\r?\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// A block with no sources is some keys of a pipeline or of a flow, and is put into one. An
// included file gets the AUTO CDC statements of the same page.
func TestEveryPipelineInTheManualLoads(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	top, _ := filepath.Glob("../*.md")
	guides, _ := filepath.Glob("../docs/guides/*.md")
	loaded := 0
	for _, name := range slices.Concat(pages, guides, top) {
		page, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range codeBlocks(string(page), "yaml") {
			has := func(key string) bool { return regexp.MustCompile(`(?m)^` + key + `:`).MatchString(block) }
			const aFlow = "sources: {in: {type: file, path: in.csv}}\ntargets: {out: {type: sqlite, path: out.db}}\nflows:\n  f:\n    from: in\n    into: out\n"
			switch {
			case strings.Contains(block, "include: flows.py"): // The tests of python/ run it.
				continue
			case has("sources"):
			case has("targets"):
				block += "sources: {in: {type: file, path: in.csv}}\nflows: {f: {from: in, into: lake}}\n"
			case has("(listen|sql|checkpoints|mask_key)"):
				block += aFlow
			default:
				block = aFlow + regexp.MustCompile(`(?m)^`).ReplaceAllString(block, "    ")
			}
			t.Run(filepath.Base(name), func(t *testing.T) { loadExample(t, block, string(page)) })
			loaded++
		}
	}
	if loaded < 4 {
		t.Errorf("found only %d pipelines", loaded)
	}
}

func loadExample(t *testing.T, pipeline, page string) {
	path := write(t, pipeline)
	for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(pipeline, -1) {
		value := "an-example-of-a-value"
		if strings.Contains(variable[1], "URL") {
			value = "postgres://app@127.0.0.1/" + variable[1]
		}
		t.Setenv(variable[1], value)
	}
	var statements string
	for _, block := range codeBlocks(page, "sql") {
		if strings.Contains(block, "AUTO CDC INTO") {
			statements += block
		}
	}
	for _, file := range regexp.MustCompile(`[\w./*-]+\.sql\b`).FindAllString(pipeline, 1) {
		file = filepath.Join(filepath.Dir(path), strings.ReplaceAll(file, "*", "all"))
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(statements), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := loadSpec(path); err != nil {
		t.Errorf("%v\nin:\n%s", err, pipeline)
	}
}
