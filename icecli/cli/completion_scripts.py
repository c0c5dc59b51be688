"""What `ice completion` prints. Each script only reads the lines of `ice __complete`, and evaluates none of them."""

_BASH = r"""# Completion of ice for bash. In ~/.bashrc: eval "$(ice completion bash)"

_ice() {
    local offer= typed= word about width=0 at
    local -a words=() abouts=()
    {
        IFS=$'\t' read -r offer typed
        while IFS=$'\t' read -r word about; do
            # Bash replaces only what follows the last colon.
            printf -v word %q "${word#"${typed%"$2"}"}"
            words+=("$word")
            abouts+=("$about")
            if ((${#word} > width)); then width=${#word}; fi
        done
    } < <(ice __complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)

    COMPREPLY=()
    if [[ $offer == files ]]; then return; fi
    compopt +o default 2>/dev/null
    if [[ $offer == folders ]]; then
        compopt -o dirnames 2>/dev/null
    elif [[ $offer == programs && $2 == */* ]]; then
        compopt -o default 2>/dev/null
    elif [[ $offer == programs ]]; then
        while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -c -- "$2")
    elif ((${#words[@]} == 1)); then
        COMPREPLY=("${words[0]}")
        if [[ ${words[0]} == *: ]]; then compopt -o nospace 2>/dev/null; fi
    else
        for ((at = 0; at < ${#words[@]}; at++)); do
            word=${words[at]}
            # Descriptions are added only when bash is about to list the words, and not to insert one.
            if [[ -n ${abouts[at]} && ${COMP_TYPE-} =~ ^(33|63|64)$ ]]; then
                printf -v word '%-*s  %s' "$width" "$word" "${abouts[at]}"
                word=${word:0:${COLUMNS:-80}-2}
            fi
            COMPREPLY+=("$word")
        done
    fi
}

complete -o default -F _ice ice
"""

_ZSH = r"""#compdef ice
# Completion of ice for zsh. In ~/.zshrc, after compinit: eval "$(ice completion zsh)"

_ice() {
    local -a lines whole begun
    local line word about
    lines=("${(@f)$(ice __complete "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null)}")
    compset -P 1 '--[^=]#='
    case ${lines[1]%%$'\t'*} in
        files) _files; return ;;
        folders) _files -/; return ;;
        programs) _command_names -e; return ;;
    esac
    for line in "${(@)lines[2,-1]}"; do
        word=${line%%$'\t'*}
        about=${line#*$'\t'}
        # _describe takes a colon for the end of the word, and a backslash for an escape.
        line=${${word//\\/\\\\}//:/\\:}${about:+:${about//\\/\\\\}}
        if [[ $word == *: ]]; then begun+=("$line"); else whole+=("$line"); fi
    done
    _describe -V ice whole -- begun -S ''
}

if [[ $funcstack[1] == _ice ]]; then _ice "$@"; else compdef _ice ice; fi
"""

_FISH = r"""# Completion of ice for fish. In ~/.config/fish/config.fish: ice completion fish | source

function __ice_complete
    set -l lines (ice __complete (commandline --current-process --cut-at-cursor | string collect) 2>/dev/null)
    set -l token (commandline --current-token --cut-at-cursor)
    set -l flag (string match --regex -- '^--[^=]*=' "$token")
    set -l typed (string replace --regex -- '^--[^=]*=' '' "$token")
    set -l found
    switch "$lines[1]"
        case 'files*'
            set found (__fish_complete_path "$typed")
        case 'folders*'
            set found (__fish_complete_directories "$typed" '')
        case 'programs*'
            set found (__fish_complete_command)
        case '*'
            set found $lines[2..-1]
    end
    for line in $found
        printf '%s%s\n' "$flag" "$line"
    end
end

complete --command ice --erase
complete --command ice --no-files --keep-order --arguments '(__ice_complete)'
"""

SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}
