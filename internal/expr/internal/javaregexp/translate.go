package javaregexp

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	lineEnds = `\n\r\x{85}\x{2028}\x{2029}`

	// dollarGroup names the empty group that marks where a $ matched. Java's names have no underscore.
	dollarGroup = "_end"

	// dollar stands for Java's $, which also matches before a line end that ends the text. RE2 cannot look ahead,
	// so this takes the line end, and Regexp.find gives it back.
	dollar = `(?:(?P<` + dollarGroup + `>)(?:\r\n|[` + lineEnds + `])?\z)`
)

var (
	leadingFlags = regexp.MustCompile(`^\(\?[is]+\)`)
	groupStart   = regexp.MustCompile(`^\(\?(?::|i[:)]|<[a-zA-Z][a-zA-Z0-9]*>)`)
	repeatCount  = regexp.MustCompile(`^\{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\}`)
	codePoint    = regexp.MustCompile(`^\\(?:u([[:xdigit:]]{4})|x([[:xdigit:]]{2})|x\{([[:xdigit:]]+)\})`)
	property     = regexp.MustCompile(`^\\([pP])(?:\{(\w+)\}|(\w))`)
)

// translator rewrites a pattern from the left.
type translator struct {
	rest    string
	out     strings.Builder
	inClass bool
	dotAll  bool

	foldsCase   bool
	beyondASCII bool
}

func (t *translator) replace(length int, with string) {
	t.rest = t.rest[length:]
	t.out.WriteString(with)
}

func (t *translator) keep(length int) { t.replace(length, t.rest[:length]) }

func (t *translator) translate() error {
	flags := leadingFlags.FindString(t.rest)
	t.dotAll = strings.Contains(flags, "s")
	t.foldsCase = strings.Contains(flags, "i")
	t.keep(len(flags))
	for t.rest != "" {
		var err error
		switch r, size := utf8.DecodeRuneInString(t.rest); {
		case r == '\\':
			err = t.escape()
		case r > unicode.MaxASCII:
			t.beyondASCII = true
			t.keep(size)
		case t.inClass:
			err = t.classMember()
		default:
			err = t.operator()
		}
		if err != nil {
			return err
		}
	}
	if t.foldsCase && t.beyondASCII {
		return errors.New("(?i) is supported only in a pattern of ASCII characters")
	}
	return nil
}

func (t *translator) classMember() error {
	if t.rest[0] == '[' || strings.HasPrefix(t.rest, "&&") {
		return errors.New("a class inside a class is not supported")
	}
	t.inClass = t.rest[0] != ']'
	t.keep(1)
	return nil
}

func (t *translator) operator() error {
	switch {
	case t.rest[0] == '[':
		t.inClass = true
		afterOpening := strings.TrimPrefix(strings.TrimPrefix(t.rest[1:], "^"), "]")
		t.keep(len(t.rest) - len(afterOpening))
	case t.rest[0] == '.' && !t.dotAll:
		t.replace(1, "[^"+lineEnds+"]")
	case t.rest[0] == '$':
		t.replace(1, dollar)
	case t.rest[0] == '{' && !repeatCount.MatchString(t.rest):
		return errors.New(`a { begins a count, such as {2,3}; the character itself is \{`)
	case strings.HasPrefix(t.rest, "(?"):
		start := groupStart.FindString(t.rest)
		if start == "" {
			return errors.New("look-around, atomic groups, and flags other than (?i) and a leading (?s) are not supported")
		}
		t.foldsCase = t.foldsCase || strings.HasPrefix(start, "(?i")
		t.keep(len(start))
	default:
		t.keep(1)
	}
	return nil
}

func (t *translator) escape() error {
	if groups := codePoint.FindStringSubmatch(t.rest); groups != nil {
		digits := strings.ToUpper(strings.TrimLeft(groups[1]+groups[2]+groups[3], "0"))
		if len(digits) == 4 && "D800" <= digits && digits <= "DFFF" {
			return errors.New(`write a character beyond U+FFFF as \x{1F600}`)
		}
		t.beyondASCII = t.beyondASCII || len(digits) > 2 || len(digits) == 2 && digits >= "80"
		t.replace(len(groups[0]), `\x{0`+digits+`}`)
		return nil
	}
	if groups := property.FindStringSubmatch(t.rest); groups != nil {
		return t.property(groups)
	}
	letter, size := utf8.DecodeRuneInString(t.rest[1:])
	switch {
	case size == 0:
		return errors.New("it ends with a backslash")
	case letter == 's' || letter == 'S':
		t.namedClass(2, "space", letter == 'S')
	case letter == 'Z' && !t.inClass:
		t.replace(2, dollar)
	case letter == 'Q' && !t.inClass:
		quoted, after, _ := strings.Cut(t.rest[2:], `\E`)
		t.beyondASCII = t.beyondASCII || utf8.RuneCountInString(quoted) != len(quoted)
		t.replace(len(t.rest)-len(after), regexp.QuoteMeta(quoted))
	case letter > unicode.MaxASCII:
		t.replace(1, "")
	case strings.ContainsRune("dDwWbBAztnrfa", letter), !unicode.IsLetter(letter) && !unicode.IsDigit(letter):
		t.keep(2)
	default:
		return fmt.Errorf(`\%c is not supported`, letter)
	}
	return nil
}

func (t *translator) property(groups []string) error {
	name := groups[2] + groups[3]
	switch {
	case unicode.Categories[name] != nil && name != "C":
		t.beyondASCII = true
		t.keep(len(groups[0]))
	case slices.Contains(strings.Fields("Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space"), name):
		t.namedClass(len(groups[0]), strings.ToLower(name), groups[1] == "P")
	default:
		return fmt.Errorf(`\p{%.20s} is not supported`, name)
	}
	return nil
}

// namedClass writes one of POSIX's classes of ASCII characters.
func (t *translator) namedClass(length int, name string, negated bool) {
	if negated {
		name = "^" + name
	}
	class := "[:" + name + ":]"
	if !t.inClass {
		class = "[" + class + "]"
	}
	t.replace(length, class)
}

// checkShape refuses a $ that something may follow, and a repeat of what may be empty, which Java ends differently.
func checkShape(re *syntax.Regexp, atEnd bool) error {
	repeats := re.Op == syntax.OpStar || re.Op == syntax.OpPlus || re.Op == syntax.OpRepeat && re.Max != 1
	switch {
	case re.Name == dollarGroup && !atEnd:
		return errors.New("$ is supported only at the end of the pattern")
	case repeats && mayBeEmpty(re.Sub[0]):
		return errors.New("a repeat of something that may be empty is not supported")
	}
	for i, sub := range re.Sub {
		isLast := re.Op != syntax.OpConcat || i == len(re.Sub)-1 || sub.Name == dollarGroup && i == len(re.Sub)-len(dollarParts)
		if err := checkShape(sub, atEnd && isLast && !repeats); err != nil {
			return err
		}
	}
	return nil
}

// dollarParts are what dollar is parsed into.
var dollarParts = [...]syntax.Op{syntax.OpCapture, syntax.OpQuest, syntax.OpEndText}

func mayBeEmpty(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return false
	case syntax.OpStar, syntax.OpQuest:
		return true
	case syntax.OpAlternate:
		return slices.ContainsFunc(re.Sub, mayBeEmpty)
	case syntax.OpRepeat:
		return re.Min == 0 || mayBeEmpty(re.Sub[0])
	default:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !mayBeEmpty(sub) })
	}
}
