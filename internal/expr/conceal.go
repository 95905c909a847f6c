package expr

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// citation finds what quote has written in a message.
var citation = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// hashCall finds the calls of Spark's hash functions. It takes whole words, since words such as "cache_hash" end as they do.
var hashCall = regexp.MustCompile(`(?i)\b(?:try_)?(?:sha|sha1|sha2|crc32|hash|xxhash64)(?:[\s\p{Zs}]|--[^\n]*|/\*(?s:.*?)\*/)*\(`)

// Hashes reports whether an expression may call a hash function, so that its strings may be keys or salts.
// A call within a string or a comment counts too, since a quote that was left out makes one of any call.
func Hashes(text string) bool {
	unspaced := strings.ToLower(strings.Join(strings.Fields(text), ""))
	return strings.Contains(unspaced, "md5(") || strings.Contains(unspaced, "sha256(") || hashCall.MatchString(text)
}

// Conceal returns an expression as it may be printed or stored: where it hashes, without what its strings hold.
func Conceal(text string) string {
	if !Hashes(text) {
		return text
	}
	return blankStrings(text)
}

// concealAround is Conceal for the two parts of a text, which is cut between tokens or within a string.
func concealAround(text string, offset int) (before, after string) {
	if !Hashes(text) {
		return text[:offset], text[offset:]
	}
	whole := blankStrings(text)
	offset = min(len(blankStrings(text[:offset])), len(whole))
	return whole[:offset], whole[offset:]
}

// concealCited is Conceal for a message about an expression, which may cite one of its strings or part of one.
func concealCited(message, text string) string {
	if !Hashes(text) {
		return message
	}
	secrets := stringsOf(text)
	return citation.ReplaceAllStringFunc(message, func(cited string) string {
		part, _ := strconv.Unquote(cited) // one that cannot be read is empty, and so is part of any string
		part = strings.TrimSuffix(part, "...")
		isToken := strings.HasPrefix(strings.TrimLeft(part, "xX"), "'")
		if isToken || slices.ContainsFunc(secrets, func(secret span) bool {
			return strings.Contains(text[secret.start:secret.end], strings.ReplaceAll(part, "'", "''"))
		}) {
			return `"***"`
		}
		return cited
	})
}

func blankStrings(text string) string {
	var blanked strings.Builder
	copied := 0
	for _, quoted := range stringsOf(text) {
		blanked.WriteString(text[copied:quoted.start])
		blanked.WriteString("'***'")
		copied = quoted.end
	}
	blanked.WriteString(text[copied:])
	return blanked.String()
}

// span is a part of a text, in bytes.
type span struct{ start, end int }

// stringsOf finds the strings of a text, with their quotes. One that is never closed reaches to the end.
func stringsOf(text string) (found []span) {
	tokens, err := tokenRules().Lex("", strings.NewReader(text))
	if err != nil {
		return []span{{0, len(text)}}
	}
	symbols := tokenRules().Symbols()
	for {
		token, err := tokens.Next()
		start := token.Pos.Offset
		end := start + len(token.Value)
		switch {
		case err != nil:
			return []span{{0, len(text)}}
		case token.EOF():
			return found
		case token.Type == symbols["String"]:
			found = append(found, span{start, end})
		case token.Type == symbols["Hex"]:
			found = append(found, span{start + len("X"), end})
		case token.Value == "'":
			return append(found, span{start, len(text)})
		}
	}
}
